"""Reconciles a SandboxPool: keeps its spares, and yields them when episodes lack room."""

import secrets
from dataclasses import dataclass, field

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.resources.warm_pool import SparesSpec, SparesStatus
from rollcage.api.verdicts import Reason
from rollcage.clock import monotonic
from rollcage.controllers.pods.launch import Launcher, judge_error
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.meter import Meter
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.queue import WorkQueue
from rollcage.rules.episode.endings import CannotStart, Ending
from rollcage.rules.pods import deadlines
from rollcage.rules.pods.sandbox_pod import Blueprint
from rollcage.rules.pods.starting import Wait, shortages
from rollcage.rules.pools import warm_pool as rules
from rollcage.rules.usage import pool_metering
from rollcage.rules.usage.account import Account
from rollcage.rules.views import (
    Pod,
    controller_of,
    has_finalizer,
    is_deleting,
    label,
    owner_reference,
)

# A pool acts at most this often, which paces its refill and its status writes.
_TURN_SECONDS = 1
# Starting pods would slow the claims of a burst, so the refill waits for its end.
_QUIET_AFTER_CLAIM_SECONDS = 2
# Long enough for a pod to end and for the scheduler to use its room.
_YIELD_EVERY_SECONDS = 5
_REVISIT_SECONDS = 15


def _new_name_suffix() -> str:
    return secrets.token_hex(4)


@dataclass
class _Memory:
    # It changes only once a pod has it, so a creation that is tried again cannot make two.
    next_suffix: str = field(default_factory=_new_name_suffix)
    refill_from: float = 0


class SparesController:
    def __init__(self, cluster: Cluster, launcher: Launcher, meter: Meter) -> None:
        self.queue = WorkQueue("sandboxpools")
        self._cluster, self._launcher, self._meter = cluster, launcher, meter
        self._memory: dict[Key, _Memory] = {}
        self._yielded_at = float("-inf")
        self.queue.follow(cluster[kinds.SANDBOX_POOL], _TURN_SECONDS / 10)
        cluster[kinds.POD].listeners.append(self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old or {}
        if name := label(pod, names.SPARE_LABEL) or label(pod, names.CLAIMED_LABEL):
            key = key_of(pod)[0], name
            is_claim = old and label(old, names.SPARE_LABEL) and label(pod, names.CLAIMED_LABEL)
            if is_claim and key in self._memory:
                self._memory[key].refill_from = monotonic() + _QUIET_AFTER_CLAIM_SECONDS
            self.queue.add(key, _TURN_SECONDS)
        elif new and shortages(Pod(new)):
            for pool in self._cluster[kinds.SANDBOX_POOL].all():
                self.queue.add(key_of(pool), _TURN_SECONDS)

    async def reconcile(self, key: Key) -> None:
        pool = self._cluster[kinds.SANDBOX_POOL].get(key)
        if pool is None or is_deleting(pool):
            self._memory.pop(key, None)
        else:
            await self._advance(key, pool)
        await self._release_spares(key)

    async def _advance(self, key: Key, pool: Json) -> None:
        self.queue.add(key, _REVISIT_SECONDS)
        problem: Wait | Ending | None
        try:
            problem = await self._tend(pool, SparesSpec.from_stored(pool["spec"]))
        except ValidationError as error:
            problem = Wait(Reason.INVALID_SPEC, explain(error, "spec"))
        except CannotStart as refusal:
            problem = refusal.ending
        except ApiError as error:
            problem = judge_error(error)
        old = SparesStatus.from_stored(pool["status"])
        spares = [pod for pod in self._spares(pool) if not is_deleting(pod.json)]
        claimed = sum(not is_deleting(p) for p in self._cluster[kinds.POD].where("claimed", key))
        new = rules.status_of(
            old, pool["spec"]["replicas"], spares, claimed, problem, self._cluster.now()
        )
        await self._store(pool, old, new)

    async def _store(self, pool: Json, old: SparesStatus, new: SparesStatus) -> None:
        pods = [
            *self._spares(pool),
            *map(Pod, self._cluster[kinds.POD].where("claimed", key_of(pool))),
        ]
        since, at, account = pool_metering.metered_at(pool), self._cluster.now(), Account()
        if new == old and all(pool_metering.is_wait_counted(pod, since) for pod in pods):
            return
        for pod in pods:
            account.charge(self._meter.tariff_of(pod), pool_metering.spare_parts(pod, since, at))
        more = account.usage()
        await self._cluster.write_status(
            pool, new.replace(usage=Account(old.usage, more).usage(at))
        )
        metrics.count_usage(key_of(pool)[0], "spares", more)

    async def _release_spares(self, key: Key) -> None:
        for pod in self._cluster[kinds.POD].where("spare", key):
            if is_deleting(pod) and has_finalizer(pod):
                owner = controller_of(pod, kinds.SANDBOX_POOL.name).get("uid", "")
                pool = await self._cluster.find(kinds.SANDBOX_POOL, key, owner)
                if pool_metering.has_counted(pool, Pod(pod)):
                    await self._cluster.remove_finalizer(pod)

    def _spares(self, pool: Json) -> list[Pod]:
        return [
            Pod(pod)
            for pod in self._cluster[kinds.POD].where("spare", key_of(pool))
            if controller_of(pod, pool["kind"]).get("uid") == pool["metadata"]["uid"]
        ]

    async def _tend(self, pool: Json, spec: SparesSpec) -> Wait | None:
        key, sandbox = key_of(pool), self._cluster.settings.sandbox
        memory = self._memory.setdefault(key, _Memory())
        blueprint = await self._launcher.blueprint(pool, spec.template)
        life = deadlines.life_to_claim(spec.template, sandbox.allowance_seconds)
        need = rules.Need(blueprint.shape, life + _REVISIT_SECONDS)
        spares, give_up = self._spares(pool), None
        if starved := self._starved_episodes(key[0], spec):
            is_due = monotonic() - self._yielded_at > _YIELD_EVERY_SECONDS
            give_up = starved if is_due else 0
            if is_due and spares:
                self._yielded_at = monotonic()
            memory.refill_from = monotonic() + _YIELD_EVERY_SECONDS
        plan = rules.decide(spec, spares, need, give_up, self._cluster.now())
        for pod in plan.delete:
            await self._cluster.kube.delete_unchanged(pod.json)  # so never one just claimed
        if (quiet := memory.refill_from - monotonic()) > 0:
            self.queue.add(key, quiet)
        else:
            for _ in range(plan.create):
                await self._create(pool, spec, blueprint, memory)
        return Wait("Yielding", f"{starved} episodes lack room") if starved else None

    def _starved_episodes(self, namespace: str, spec: SparesSpec) -> int:
        unscheduled = (Pod(pod) for pod in self._cluster[kinds.POD].where("node", None))
        waiting = self._cluster[kinds.EPISODE].where("reason", (namespace, "QuotaExceeded"))
        episodes = (pod for pod in unscheduled if pod.number >= 0)
        return len(waiting) + sum(rules.could_make_room(spec, pod) for pod in episodes)

    async def _create(
        self, pool: Json, spec: SparesSpec, blueprint: Blueprint, memory: _Memory
    ) -> None:
        (namespace, name), sandbox = key_of(pool), self._cluster.settings.sandbox
        metadata = {
            "name": f"{name[:54].rstrip('-.')}-{memory.next_suffix}",
            "namespace": namespace,
            "labels": {names.SPARE_LABEL: name, names.SHAPE_LABEL: blueprint.shape},
            "ownerReferences": [owner_reference(pool)],
            "finalizers": [names.FINALIZER],
        }
        life = deadlines.at_creation(spec.template, sandbox.allowance_seconds, sandbox.warm_seconds)
        await self._cluster.create_once(await self._launcher.manifest(blueprint, metadata, life))
        memory.next_suffix = _new_name_suffix()
