"""Reconciles an EpisodeSandbox and its pods.

The order of writes is what makes a crash at any point safe:

1. The pod is created, with a finalizer and a name fixed by episode and attempt.
2. Its UID and `Running` are stored. Only then does the policy start, so no policy runs unrecorded.
3. The pod's deadline is lowered. Until then the agent enforces the budget.
4. The attempt's end is stored, in one write guarded by the episode's version.
5. Only then is the pod deleted and its finalizer removed.
"""

import random

import aiohttp
from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.episode import EpisodePhase, EpisodeSpec, EpisodeStatus
from rollcage.api.verdicts import Reason
from rollcage.controllers.announce import announce_episode
from rollcage.controllers.attempts import LiveAttempt
from rollcage.controllers.cluster import Cluster, now
from rollcage.controllers.events import Events
from rollcage.controllers.launch import Launcher
from rollcage.controllers.namespaces import Namespaces
from rollcage.controllers.stages import Stages
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.queue import WorkQueue
from rollcage.rules import deadlines, sandbox_pod
from rollcage.rules import episode as rules
from rollcage.rules.endings import start_failed
from rollcage.rules.episode import Plan, Seen, Step
from rollcage.rules.starting import Wait
from rollcage.rules.views import Node, Pod, controller_of, is_deleting
from rollcage.sandbox.client import Agent

# Hundreds of episodes can wait on one quota, and each try is a write.
_MAX_REFUSAL_BACKOFF_SECONDS = 15


class EpisodeController:
    def __init__(
        self, cluster: Cluster, namespaces: Namespaces, events: Events, http: aiohttp.ClientSession
    ) -> None:
        self.queue = WorkQueue("episodes")
        self._cluster, self._namespaces, self._events = cluster, namespaces, events
        self._http = http
        self._launcher = Launcher(cluster, namespaces)
        self._live: dict[Key, LiveAttempt] = {}
        sandbox = cluster.settings.sandbox
        self._limits = rules.Limits(sandbox.allowance_seconds, sandbox.node_lost_seconds)
        cluster[kinds.EPISODE].listeners.append(self._on_episode)
        cluster[kinds.POD].listeners.append(self._on_pod)
        cluster[kinds.NODE].listeners.append(self._on_node)
        cluster[kinds.EVENT].listeners.append(self._on_warning)

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        self.queue.add(key_of(new or old or {}))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        metadata = (new or old or {})["metadata"]
        if episode := metadata.get("labels", {}).get(names.EPISODE_LABEL):
            self.queue.add((metadata["namespace"], episode))

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        if Node.of(old) != Node.of(new):
            for pod in self._cluster[kinds.POD].where("node", key_of(new or old or {})[1]):
                self._on_pod(None, pod)

    def _on_warning(self, _: Json | None, event: Json | None) -> None:
        subject = event["involvedObject"] if event else {}
        key = subject.get("namespace", ""), subject.get("name", "")
        if pod := self._cluster[kinds.POD].get(key):
            self._on_pod(None, pod)

    async def reconcile(self, key: Key) -> None:
        episode = self._cluster[kinds.EPISODE].get(key)
        if episode and episode["status"]["phase"] != EpisodePhase.FINISHED:
            await self._advance(key, episode)
        else:
            self._forget(key)
        for pod in self._cluster[kinds.POD].where("episode", key):
            await self._release_if_counted(key, pod)

    async def _advance(self, key: Key, episode: Json) -> None:
        status = EpisodeStatus.from_stored(episode["status"])
        try:
            live = self._live_attempt(key, episode, status)
        except ValidationError as error:
            ending = start_failed(Reason.INVALID_SPEC, explain(error, "spec"))
            await self._store(episode, status, rules.refuse(status, ending, now()))
            return
        plan, pod = await self._plan(episode, status, live)
        if plan.step is Step.CREATE_POD:
            await self._create_pod(episode, plan.status, live)
            if live.refusal:
                plan, pod = await self._plan(episode, status, live)
        elif plan.status.preemptions > status.preemptions:
            await live.fetch_last_output()
            plan, pod = await self._plan(episode, status, live)
        await self._store(episode, status, plan.status)
        if plan.revisit_in is not None:
            self.queue.add(key, plan.revisit_in)
        if pod and pod.address and plan.step not in (None, Step.CREATE_POD):
            await self._work_in_sandbox(episode, plan, pod, live)

    def _live_attempt(self, key: Key, episode: Json, status: EpisodeStatus) -> LiveAttempt:
        identity = episode["metadata"]["uid"], status.restarts
        if key not in self._live or self._live[key].identity != identity:
            self._forget(key)
            self._live[key] = LiveAttempt(*identity, EpisodeSpec.from_stored(episode["spec"]))
        return self._live[key]

    def _forget(self, key: Key) -> None:
        if live := self._live.pop(key, None):
            live.stop()

    async def _plan(
        self, episode: Json, status: EpisodeStatus, live: LiveAttempt
    ) -> tuple[Plan, Pod | None]:
        pod = await self._current_pod(episode, status)
        node, warnings = Node(), []
        if pod and pod.node:
            node = Node.of(await self._cluster.find(kinds.NODE, ("", pod.node)))
            warnings = self._cluster[kinds.EVENT].where("subject", pod.uid)
        seen = Seen(
            now=now(),
            pod=pod,
            node=node,
            cancelled=is_deleting(episode),
            refusal=live.refusal,
            sandbox_warning=warnings[0].get("message", "") if warnings else "",
            waited=live.waited(pod is not None and not pod.gated),
            result=live.result_of(rules.STEP_OF_PHASE[status.phase]),
            output=live.progress.output,
            input_secured=live.progress.input_secured,
            pool_trouble=live.progress.pool_trouble,
        )
        return rules.decide(episode["metadata"]["name"], live.spec, status, seen, self._limits), pod

    async def _current_pod(self, episode: Json, status: EpisodeStatus) -> Pod | None:
        namespace, name = key_of(episode)
        attempt = rules.current_attempt(name, status)
        if attempt.pod_uid:
            pod = await self._cluster.find(kinds.POD, (namespace, attempt.pod), attempt.pod_uid)
            return Pod(pod) if pod else None
        pod = self._cluster[kinds.POD].get((namespace, attempt.pod))
        owner = controller_of(pod, episode["kind"]) if pod else {}
        return Pod(pod) if pod and owner.get("uid") == episode["metadata"]["uid"] else None

    async def _create_pod(self, episode: Json, status: EpisodeStatus, live: LiveAttempt) -> None:
        live.refusal = await self._launcher.create_pod(episode, live.spec, status)
        if isinstance(live.refusal, Wait):
            live.refusals += 1
            delay = min(live.refusals, _MAX_REFUSAL_BACKOFF_SECONDS) * random.uniform(0.5, 1)
            self.queue.add(key_of(episode), delay)

    async def _store(self, episode: Json, old: EpisodeStatus, new: EpisodeStatus) -> None:
        if new != old:
            await self._cluster.write_status(episode, new)
            announce_episode(self._events, episode, old, new)

    async def _work_in_sandbox(
        self, episode: Json, plan: Plan, pod: Pod, live: LiveAttempt
    ) -> None:
        key, status = key_of(episode), plan.status

        def wake() -> None:
            self.queue.add(key)

        if live.stages is None:
            token = await self._launcher.token(episode, status.restarts)
            live.stages = Stages(
                agent=Agent(self._http, pod.address or "", token),
                namespace=key[0],
                spec=live.spec,
                env=sandbox_pod.variables(key[1], live.spec, status.restarts),
                progress=live.progress,
                namespaces=self._namespaces,
                pools=self._cluster[kinds.POOL],
                http=self._http,
                wake=wake,
            )
        if plan.step and not live.is_at(plan.step):
            if plan.step is Step.PREPARE:
                stage = live.stages.prepare(live.spec.start_timeout_seconds)
            elif plan.step is Step.RUN_POLICY:
                stage = live.stages.run_policy(status.attempts[-1].started_at or now())
            else:
                stage = live.stages.score()
            live.begin(plan.step, stage, wake)
        if live.progress.policy_started or plan.step is Step.SCORE:
            await self._lower_deadline(pod, live.spec)

    async def _lower_deadline(self, pod: Pod, spec: EpisodeSpec) -> None:
        if names.BUDGET_ANNOTATION in pod.json["metadata"].get("annotations", {}):
            return
        seconds = deadlines.once_started(spec, self._limits.allowance_seconds, pod.age(now()))
        patch = {
            "metadata": {"annotations": {names.BUDGET_ANNOTATION: "true"}},
            "spec": {"activeDeadlineSeconds": min(seconds, pod.deadline_seconds)},
        }
        self._cluster.remember(await self._cluster.kube.merge(pod.json, patch))

    async def _release_if_counted(self, key: Key, pod: Json) -> None:
        owner = controller_of(pod, kinds.EPISODE.name)
        held = names.FINALIZER in pod["metadata"].get("finalizers", [])
        dead_node = self._is_on_dead_node(Pod(pod))
        if not held and (not owner or (is_deleting(pod) and not dead_node)):
            return
        episode = await self._cluster.find(kinds.EPISODE, key, owner["uid"]) if owner else None
        status = EpisodeStatus.from_stored(episode["status"]) if episode else None
        if status and not rules.may_release(key[1], status, pod["metadata"]["name"]):
            return
        if dead_node:  # no kubelet will confirm that it has stopped
            await self._cluster.kube.delete(pod, gracePeriodSeconds=0)
        elif not is_deleting(pod):
            await self._cluster.kube.delete(pod)
        await self._cluster.remove_finalizer(pod)

    def _is_on_dead_node(self, pod: Pod) -> bool:
        return bool(pod.node and not Node.of(self._cluster[kinds.NODE].get(("", pod.node))).healthy)
