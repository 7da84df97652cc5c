"""Reconciles a GPUVerifierPool: replicas behind a Service, or warm sandboxes for its jobs.

A replica's end is stored before its finalizer goes, and so is the decision to retire one. So an
end that nobody decided is a preemption, and each is counted once.
"""

import itertools
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from rollcage.agent_client import tokens
from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.resources.verifier_pool import Mode, PoolSpec, PoolStatus, Tally
from rollcage.api.verdicts import Reason
from rollcage.clock import monotonic
from rollcage.controllers.pods.launch import judge_error
from rollcage.controllers.pools import demand
from rollcage.controllers.services import Services
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.queue import WorkQueue
from rollcage.rules.conditions import with_condition
from rollcage.rules.episode.endings import CannotStart, Ending
from rollcage.rules.pods import containment, network
from rollcage.rules.pods.starting import Wait
from rollcage.rules.pools import jobs, verifier_pod
from rollcage.rules.pools import verifier_pool as rules
from rollcage.rules.views import Node, Pod, annotation, condition, controller_of, is_deleting, label

# Demand is polled, and a refusal may be mended elsewhere with no event to tell of it.
_TURN_SECONDS = 2
_COALESCE_SECONDS = 0.1
_GPUS_EVERY_SECONDS = 30
_HEALTHY = (rules.SERVING, rules.IDLE)


@dataclass
class _Memory:
    uid: str
    history: demand.History
    gpus_at: float = float("-inf")


class PoolController:
    def __init__(self, services: Services) -> None:
        self.queue = WorkQueue("pools")
        self._services, self._cluster = services, services.cluster
        self._memory: dict[Key, _Memory] = {}
        self.queue.follow(self._cluster[kinds.POOL])
        for kind in (kinds.SERVICE, kinds.SANDBOX_POOL, kinds.POD, kinds.EPISODE):
            self._cluster[kind].listeners.append(self._on_part)

    def _on_part(self, old: Json | None, new: Json | None) -> None:
        part = new or old or {}
        namespace = key_of(part)[0]
        if part["kind"] == kinds.POD.name and (episode := label(part, names.EPISODE_LABEL)):
            part = self._cluster[kinds.EPISODE].get((namespace, episode)) or part
        own = (names.POOL_LABEL, names.JOB_LABEL, names.QUARANTINE_LABEL)
        if (pool := next(filter(None, (label(part, name) for name in own)), None)) or (
            old is None and part["kind"] == kinds.EPISODE.name and (pool := rules.named_by(part))
        ):
            self.queue.add((namespace, pool), _COALESCE_SECONDS)

    async def reconcile(self, key: Key) -> None:
        pool = self._cluster[kinds.POOL].get(key)
        if pool is None or is_deleting(pool):
            self._memory.pop(key, None)
            self._services.jobs.forget(key)
            self._services.pool_meter.forget(key)
        else:
            self.queue.add(key, _TURN_SECONDS)
            await self._advance(pool)
        await self._release_pods(key)

    async def _advance(self, pool: Json) -> None:
        key, old = key_of(pool), PoolStatus.from_stored(pool["status"])
        if key not in self._memory or self._memory[key].uid != pool["metadata"]["uid"]:
            history = demand.History.starting_at(old.replicas)
            self._memory[key] = _Memory(pool["metadata"]["uid"], history)
        new = rules.recount(old, self._tallies(pool))
        state: Wait | Ending
        try:
            spec = PoolSpec.from_stored(pool["spec"])
            tend = self._tend_jobs if spec.mode is Mode.EXCLUSIVE else self._tend_replicas
            new, state = await tend(pool, spec, new)
        except ValidationError as error:
            state = Wait(Reason.INVALID_SPEC, explain(error, "spec"))
        except CannotStart as refusal:
            state = refusal.ending
        except ApiError as error:
            state = judge_error(error)
        reason, message = str(state.reason), state.message or ""
        is_ready = reason in _HEALTHY
        new = new.replace(
            conditions=with_condition(
                new.conditions, "Ready", is_ready, reason, message, self._cluster.now()
            )
        )
        await self._services.pool_meter.store(pool, old, new)
        if reason != condition(pool, "Ready").get("reason"):
            is_trouble = not is_ready and reason != rules.STARTING
            self._services.events.emit(pool, reason, message, warning=is_trouble)

    def _replicas(self, pool: Json) -> list[Pod]:
        pods = self._cluster[kinds.POD].where("pool", key_of(pool))
        own = (
            p for p in pods if controller_of(p, pool["kind"]).get("uid") == pool["metadata"]["uid"]
        )
        return sorted(map(Pod, own), key=lambda pod: pod.name)

    def _tallies(self, pool: Json) -> list[Tally]:
        lost_after, found = self._cluster.settings.sandbox.node_lost_seconds, []
        for pod in self._replicas(pool):
            node = Node.of(self._cluster[kinds.NODE].get(("", pod.node))) if pod.node else Node()
            found.append(rules.tally_of(pod, node, self._cluster.now(), lost_after))
        return [*found, *map(Tally.of, self._services.pool_meter.jobs(key_of(pool)))]

    async def _tend_replicas(
        self, pool: Json, spec: PoolSpec, status: PoolStatus
    ) -> tuple[PoolStatus, Wait]:
        key, settings, memory = key_of(pool), self._cluster.settings, self._memory[key_of(pool)]
        await self._prepare_for_replicas(pool, spec)
        ended = {tally.uid for tally in status.counted if tally.ended}
        everyone = self._replicas(pool)
        pods = [pod for pod in everyone if pod.uid not in ended]
        ready = [pod for pod in pods if rules.is_ready(pod)]
        reports = await demand.ask(self._services.http, ready, spec.engine)
        self._services.pool_meter.read(key, reports)
        wanted = memory.history.size(pool, spec, self._users(key), reports)

        spec_hash = _spec_hash(verifier_pod.replica(pool, spec, settings, 0))
        retired = {pod.uid for pod in rules.to_retire(pods, wanted, spec_hash, pods == everyone)}
        tallies = (t.replace(ended=True) if t.uid in retired else t for t in self._tallies(pool))
        status = rules.recount(status, tallies)
        taken = {key_of(pod)[1] for pod in self._cluster[kinds.POD].where("pool", key)}
        new_pods = (verifier_pod.replica(pool, spec, settings, n) for n in itertools.count())
        unused = (pod for pod in new_pods if key_of(pod)[1] not in taken)
        for pod in itertools.islice(unused, max(wanted - len(pods), 0)):
            await self._cluster.create_once(pod)

        status = status.replace(
            replicas=len(pods),
            ready_replicas=len(ready),
            selector=",".join(map("=".join, verifier_pod.labels(pool).items())),
            endpoint=rules.endpoint(*key),
        )
        return _with_gpus(status, reports, memory, self._cluster.now()), rules.state_of(
            pods, wanted
        )

    async def _prepare_for_replicas(self, pool: Json, spec: PoolSpec) -> None:
        settings, namespaces = self._cluster.settings, self._services.namespaces
        namespace = key_of(pool)[0]
        containment.check_pool(spec, settings)
        token = {spec.token_secret.name} if spec.token_secret else set()
        await namespaces.check_secrets(namespace, containment.secrets_in(spec.pod_template) | token)
        if settings.sandbox.network_policies:
            await namespaces.ensure(network.verifier_policy(namespace, settings))
            if containment.needs_isolation(spec, settings):
                await namespaces.ensure(network.engine_policy(namespace, settings)[1])
        token_key = await namespaces.token_key(namespace)
        token_hash = tokens.digest(tokens.for_pool(token_key, pool["metadata"]["uid"]))
        await self._apply(pool, verifier_pod.service(pool, token_hash))

    async def _tend_jobs(
        self, pool: Json, spec: PoolSpec, status: PoolStatus
    ) -> tuple[PoolStatus, Wait]:
        key, template = key_of(pool), jobs.sandbox_for(spec)
        running, waiting = self._services.jobs.admit(key, spec)
        containment.check_sandbox(template, self._cluster.settings)
        await self._services.namespaces.token_key(key[0])
        bad = len(self._services.jobs.quarantined(key))
        users = [*self._users(key), *running, *waiting]
        wanted = self._memory[key].history.size(pool, spec, users, [])
        spares = min(wanted, spec.most_replicas - bad) - len(running) - len(waiting)
        warm = {"replicas": max(spares, 0), "template": template.to_json()}
        name = rules.workload_name(key[1])
        found = await self._apply(
            pool, verifier_pod.owned(pool, kinds.SANDBOX_POOL.name, name, warm)
        )
        status = status.replace(
            replicas=found["status"]["replicas"] + len(running),
            ready_replicas=found["status"]["ready"] + len(running),
            queued=len(waiting),
            quarantined=bad,
        )
        filling = condition(found, "Ready")
        if bad >= spec.most_replicas:
            return status, Wait(Reason.GPU_UNHEALTHY, f"{bad} GPUs failed the health check")
        if status.ready_replicas or not wanted:
            return status, Wait(rules.SERVING if status.ready_replicas else rules.IDLE, "")
        message = filling.get("message", "")
        return status, Wait(filling["reason"] if message else rules.STARTING, message)

    def _users(self, key: Key) -> list[Json]:
        return self._cluster[kinds.EPISODE].where("scored_by", key)

    async def _apply(self, pool: Json, wanted: Json) -> Json:
        kind, key = kinds.BY_NAME[wanted["kind"]], key_of(wanted)
        found = self._cluster[kind].get(key) or await self._cluster.create_once(wanted)
        if controller_of(found, pool["kind"]).get("uid") != pool["metadata"]["uid"]:
            raise CannotStart(Reason.FORBIDDEN, f"the {kind.name} {key[1]} is not this pool's")
        if _spec_hash(found) != _spec_hash(wanted):
            # Not a patch, which would keep what was taken out of the podTemplate.
            metadata = found["metadata"] | {"annotations": wanted["metadata"]["annotations"]}
            changed = {"metadata": metadata, "spec": found["spec"] | wanted["spec"]}
            self._cluster.remember(found := await self._cluster.kube.replace(found | changed))
        return found

    async def _release_pods(self, key: Key) -> None:
        for pod in map(Pod, self._cluster[kinds.POD].where("quarantined", key)):
            if pod.terminal and not is_deleting(pod.json):
                await self._cluster.kube.delete(pod.json)
        for pod in map(Pod, self._cluster[kinds.POD].where("pool", key)):
            owner = controller_of(pod.json, kinds.POOL.name).get("uid", "")
            pool = await self._cluster.find(kinds.POOL, key, owner)
            counted = pool["status"].get("counted", []) if pool and not is_deleting(pool) else None
            if counted is None or any(t["uid"] == pod.uid and t["ended"] for t in counted):
                await self._cluster.let_go(pod)


def _spec_hash(obj: Json) -> str:
    return annotation(obj, names.SPEC_HASH_ANNOTATION) or ""


def _with_gpus(
    status: PoolStatus, reports: list[demand.Report], memory: _Memory, now: datetime
) -> PoolStatus:
    gpus = sorted((gpu for report in reports for gpu in report.gpus), key=lambda gpu: gpu.uuid)
    is_same = [(g.uuid, g.healthy) for g in gpus] == [(g.uuid, g.healthy) for g in status.gpus]
    if not is_same or monotonic() - memory.gpus_at >= _GPUS_EVERY_SECONDS:
        status, memory.gpus_at = status.replace(gpus=gpus), monotonic()
    problem = next(filter(None, (report.gpu_problem for report in reports)), "")
    reason = "NvmlUnavailable" if problem else "Reporting" if gpus else "NoneReported"
    is_reporting = reason == "Reporting"
    conditions = with_condition(status.conditions, "GpuMetrics", is_reporting, reason, problem, now)
    return status.replace(conditions=conditions)
