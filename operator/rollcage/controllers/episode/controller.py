"""Reconciles an EpisodeSandbox and its pods.

The order of writes is what makes a crash at any point safe:

1. The pod is created, with a finalizer and a name fixed by episode and attempt. Or a spare is given
   that finalizer and the attempt's labels.
2. Its UID is stored, with `Running` or, if it is held, `Ready`. Only then can a policy start.
3. The pod's deadline is lowered. Until then the agent enforces the budget.
4. The attempt's end is stored, in one write guarded by the episode's version.
5. Its commands and artifacts go to the results store.
6. Only then is the pod deleted and its finalizer removed.
"""

import random

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.resources.episode import EpisodePhase, EpisodeSpec, EpisodeStatus
from rollcage.api.verdicts import Reason
from rollcage.controllers.episode.announce import announce_episode
from rollcage.controllers.episode.attempts import LiveAttempt
from rollcage.controllers.episode.clean_up import CleanUp
from rollcage.controllers.episode.owners import Orders, Owners
from rollcage.controllers.episode.work import Work
from rollcage.controllers.services import Services
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.queue import WorkQueue
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.endings import start_failed
from rollcage.rules.episode.state_machine import Plan, Seen, Step
from rollcage.rules.pods.starting import Wait, is_free_to_start
from rollcage.rules.views import (
    Node,
    Pod,
    annotation,
    controller_of,
    has_finalizer,
    is_deleting,
    label,
)

# Hundreds of episodes can wait on one quota, and each try is a write.
_MAX_REFUSAL_BACKOFF_SECONDS = 15


class EpisodeController:
    def __init__(self, services: Services) -> None:
        self.queue = WorkQueue("episodes")
        self._services = services
        self._cluster = cluster = services.cluster
        self._owners = Owners(cluster, self.queue.add)
        self._clean_up = CleanUp(services, self._owners, self.queue)
        self._live: dict[Key, LiveAttempt] = {}
        self._work = Work(services, self.queue)
        sandbox = cluster.settings.sandbox
        self._limits = rules.Limits(sandbox.allowance_seconds, sandbox.node_lost_seconds)
        self.queue.follow(cluster[kinds.EPISODE])
        services.jobs.listeners.append(self.queue.add)
        services.pacer.listeners.append(self.queue.add)
        cluster[kinds.POD].listeners.append(self._on_pod)
        cluster[kinds.NODE].listeners.append(self._on_node)
        cluster[kinds.EVENT].listeners.append(self._on_warning)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if episode := label(pod := new or old or {}, names.EPISODE_LABEL):
            self.queue.add((key_of(pod)[0], episode))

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
        await self._clean_up.after(key)

    async def _advance(self, key: Key, episode: Json) -> None:
        stored = EpisodeStatus.from_stored(episode["status"])
        try:
            live = self._live_attempt(key, episode, stored)
        except ValidationError as error:
            ending = start_failed(Reason.INVALID_SPEC, explain(error, "spec"))
            await self._store(episode, stored, rules.refuse(stored, ending, self._cluster.now()))
            return
        is_held_back = is_deleting(episode) or has_finalizer(episode, names.CHECKPOINTS_FINALIZER)
        if live.spec.checkpoint and not is_held_back:
            await self._cluster.add_finalizer(episode, names.CHECKPOINTS_FINALIZER)
            return
        status, orders = live.unstored or stored, await self._owners.orders_for(episode)
        plan, pod = await self._plan(episode, status, live, orders)
        if plan.step is Step.CREATE_POD:
            await self._provide_pod(episode, plan.status, live, orders.held)
            if live.refusal:
                plan, pod = await self._plan(episode, status, live, orders)
        elif orders.held and status.phase is EpisodePhase.READY and plan.status != status:
            # If a trainer has just released it, what happened may be its policy's doing.
            orders = await self._owners.orders_for(episode, live=True)
            plan, pod = await self._plan(episode, status, live, orders)
        elif plan.status.preemptions > status.preemptions:
            await live.fetch_last_output()
            if pod and pod.node and not self._cluster.is_on_healthy_node(pod):
                await self._cluster.read_live(kinds.NODE, ("", pod.node))  # it may be back
            plan, pod = await self._plan(episode, status, live, orders)
        if plan.status.trainable and not self._owners.groups.take_seat(episode):
            return
        if (
            wait := rules.seconds_until_worth_storing(stored, plan.status, self._cluster.now())
        ) > 0:
            live.unstored = plan.status
            self.queue.add(key, wait)
        else:
            metered = self._services.meter.settle(episode, stored, plan.status, pod)
            await self._store(episode, stored, metered)
            live.unstored = None
        if plan.revisit_in is not None:
            self.queue.add(key, plan.revisit_in)
        if plan.step and plan.step is not Step.CREATE_POD:
            await self._work.do(plan.step, episode, plan.status, pod, live)

    def _live_attempt(self, key: Key, episode: Json, status: EpisodeStatus) -> LiveAttempt:
        identity = episode["metadata"]["uid"], rules.pod_number(status)
        if key not in self._live or self._live[key].identity != identity:
            self._forget(key)
            self._live[key] = LiveAttempt(*identity, EpisodeSpec.from_stored(episode["spec"]))
        return self._live[key]

    def _forget(self, key: Key) -> None:
        if live := self._live.pop(key, None):
            live.stop()
            self._services.pacer.leave(key)

    async def _plan(
        self, episode: Json, status: EpisodeStatus, live: LiveAttempt, orders: Orders
    ) -> tuple[Plan, Pod | None]:
        pod = await self._current_pod(episode, status)
        node, warnings = Node(), []
        if pod:
            live.bind(pod.uid)
        if pod and pod.node:
            node = Node.of(await self._cluster.find(kinds.NODE, ("", pod.node)))
            warnings = self._cluster[kinds.EVENT].where("subject", pod.uid)
        step = rules.STEP_OF_PHASE.get(status.phase)
        seen = Seen(
            now=self._cluster.now(),
            pod=pod,
            node=node,
            cancellation=orders.cancellation,
            held=orders.held,
            trainer_reward=annotation(episode, names.REWARD_ANNOTATION),
            is_job=bool(label(episode, names.JOB_LABEL)),
            queued=self._services.jobs.must_wait(episode),
            refusal=live.refusal,
            sandbox_warning=warnings[0].get("message", "") if warnings else "",
            waited=live.waited(pod is not None and is_free_to_start(pod, orders.held)),
            result=live.result_of(step) if step else None,
            output=live.progress.output,
            input_secured=live.progress.input_secured,
            input_stored=live.progress.input_stored,
            pool_trouble=live.progress.pool_trouble,
        )
        return rules.decide(episode["metadata"]["name"], live.spec, status, seen, self._limits), pod

    async def _current_pod(self, episode: Json, status: EpisodeStatus) -> Pod | None:
        namespace, name = key = key_of(episode)
        attempt = rules.current_attempt(name, status)
        if attempt.submission_stored:
            return None
        if attempt.pod_uid:
            pod = await self._cluster.find(kinds.POD, (namespace, attempt.pod), attempt.pod_uid)
            return Pod(pod) if pod else None
        # A claim whose answer was lost can leave two. The one that is not stored is let go.
        candidates = (
            pod
            for pod in map(Pod, self._cluster[kinds.POD].where("episode", key))
            if controller_of(pod.json, episode["kind"]).get("uid") == episode["metadata"]["uid"]
            and pod.number == rules.pod_number(status)
        )
        return min(candidates, key=lambda pod: (pod.created_at, pod.name), default=None)

    async def _provide_pod(
        self, episode: Json, status: EpisodeStatus, live: LiveAttempt, held: bool
    ) -> None:
        await self._services.archivist.note_secrets(episode)
        self._work.note_rush()
        live.refusal = await self._services.launcher.provide_pod(episode, live.spec, status, held)
        if isinstance(live.refusal, Wait):
            live.refusals += 1
            delay = min(live.refusals, _MAX_REFUSAL_BACKOFF_SECONDS) * random.uniform(0.5, 1)
            self.queue.add(key_of(episode), delay)

    async def _store(self, episode: Json, old: EpisodeStatus, new: EpisodeStatus) -> None:
        if new != old:
            await self._cluster.write_status(episode, new)
            if old.phase is EpisodePhase.PENDING:
                self._work.note_rush()
            announce_episode(self._services.events, episode, old, new, self._cluster.now())
