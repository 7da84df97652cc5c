"""Meters verifier pools, and says what a batch's share of them is."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.gpus import Gpu
from rollcage.api.resources.verifier_pool import Mode, PoolStatus
from rollcage.api.usage import Part, Usage
from rollcage.clock import monotonic
from rollcage.controllers.pools.demand import Report
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.cluster import Cluster, graded_key
from rollcage.controllers.usage.meter import Meter
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.rules.pools.verifier_pool import workload_name
from rollcage.rules.usage import pool_metering as rules
from rollcage.rules.usage.account import Account, stored_usage
from rollcage.rules.usage.footprint import divide, handed_over_at, span
from rollcage.rules.views import Pod, controller_of, label

# While a pool is scoring. An idle one is not written.
_WRITE_EVERY_SECONDS = 30


@dataclass
class _Watch:
    read_at: float
    activity: rules.Activity = field(default_factory=rules.Activity)
    # The operator's own requests that are in flight, and when that was last accounted for.
    asking: int = 0
    asking_since: float = 0
    has_asked: bool = False
    served: int | None = None
    gpus: list[Gpu] = field(default_factory=list)
    # Jobs that were deleted before their pool had counted them, by UID.
    gone_jobs: dict[str, Json] = field(default_factory=dict)

    def tick(self) -> None:
        moment = monotonic()
        if self.asking:
            self.activity.busy_seconds += moment - self.asking_since
            self.has_asked = True
        self.asking_since = moment


class PoolMeter:
    def __init__(self, cluster: Cluster, meter: Meter) -> None:
        self._cluster, self._meter = cluster, meter
        self._watches: dict[Key, _Watch] = {}
        cluster[kinds.EPISODE].listeners.append(self._on_episode)

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        if old and not new and (name := label(old, names.JOB_LABEL)) and "usage" in old["status"]:
            pool = self._cluster[kinds.POOL].get(key := (key_of(old)[0], name))
            if pool and old["metadata"]["uid"] not in _ended(pool):
                self._watch(key).gone_jobs[old["metadata"]["uid"]] = old

    def _watch(self, key: Key) -> _Watch:
        return self._watches.get(key) or self._watches.setdefault(key, _Watch(monotonic()))

    def forget(self, key: Key) -> None:
        self._watches.pop(key, None)

    def jobs(self, key: Key) -> list[Json]:
        gone = self._watch(key).gone_jobs.values()
        return [*self._cluster[kinds.EPISODE].where("job", key), *gone]

    @contextlib.contextmanager
    def asking(self, key: Key) -> Iterator[None]:
        watch = self._watch(key) if self._cluster[kinds.POOL].get(key) else _Watch(0)
        watch.tick()
        watch.asking += 1
        try:
            yield
        finally:
            watch.tick()
            watch.asking -= 1

    def read(self, key: Key, reports: list[Report]) -> None:
        (watch := self._watch(key)).tick()
        seconds, served = monotonic() - watch.read_at, sum(each.served for each in reports)
        has_served = watch.served is not None and served > watch.served
        if not watch.has_asked and (has_served or any(each.queued for each in reports)):
            watch.activity.busy_seconds += seconds  # for other callers, whom only this shows
        gpus = [gpu for report in reports for gpu in report.gpus]
        watch.activity.read(watch.gpus, gpus, seconds)
        watch.read_at, watch.served, watch.gpus = monotonic(), served, gpus
        watch.has_asked = False

    async def store(self, pool: Json, old: PoolStatus, new: PoolStatus) -> None:
        """Writes the status, with its usage, if it has changed or the sharing must."""
        key, at, watch = key_of(pool), self._cluster.now(), self._watch(key_of(pool))
        is_model = pool["spec"]["mode"] == Mode.MODEL
        users = self._cluster[kinds.EPISODE].where("scored_by", key) if is_model else []
        batches = self._cluster[kinds.BATCH].where("open", key[0])
        unfinished = {batch["metadata"]["uid"] for batch in batches}
        held = {batch["metadata"]["uid"] for batch in batches if batch["spec"].get("hold")}
        owners = (controller_of(episode, kinds.BATCH.name).get("uid") for episode in users)
        fractions = rules.fractions(owners, held)
        sharing = {share.batch_uid for share in old.shares or [] if share.fraction}
        age = (at - since).total_seconds() if (since := _since(old)) else 0
        is_due = watch.activity.busy_seconds > 0 and age >= _WRITE_EVERY_SECONDS
        if not is_model and old.usage:
            is_due = self._with_spares(key, old.job_usage).usage().total != old.usage.total
        if new == old and sharing == fractions.keys() & unfinished and not is_due:
            return
        ended = {tally.uid for tally in new.counted if tally.ended} - _ended(pool)
        jobs = [job for job in self.jobs(key) if job["metadata"]["uid"] in ended]
        more, gained = self._unstored(pool, old, jobs, at)
        shares = rules.reshare(old.shares or [], gained, fractions, unfinished)
        if is_model:
            new = new.replace(usage=Account(old.usage, more).usage(at))
        else:
            own = Account(old.job_usage, more).usage()
            new = new.replace(job_usage=own, usage=self._with_spares(key, own).usage(at))
        await self._cluster.write_status(pool, new.replace(shares=shares or None))
        watch.activity = rules.Activity()
        for uid in ended:
            watch.gone_jobs.pop(uid, None)
        if is_model:
            metrics.count_usage(key[0], "verifiers", more)

    def shares_of(self, batch: Json, at: datetime) -> dict[str, Usage]:
        """Until then, by the pool's name, whether the pool has stored it or not."""
        namespace, uid, found = key_of(batch)[0], batch["metadata"]["uid"], {}
        for pool in self._cluster[kinds.POOL].where("namespace", namespace):
            jobs = [
                job
                for job in self.jobs(key_of(pool))
                if self._payer(job) == uid and job["metadata"]["uid"] not in _ended(pool)
            ]
            if jobs or any(share["batchUid"] == uid for share in pool["status"].get("shares", [])):
                status = PoolStatus.from_stored(pool["status"])
                had = (share.usage for share in status.shares or [] if share.batch_uid == uid)
                gained = self._unstored(pool, status, jobs, at)[1].get(uid)
                found[key_of(pool)[1]] = Account(*had, gained).usage()
        return found

    def _unstored(
        self, pool: Json, status: PoolStatus, jobs: list[Json], at: datetime
    ) -> tuple[Usage, dict[str, Usage]]:
        """What these jobs and the pool's own pods add, and each batch's share of that."""
        if pool["spec"]["mode"] == Mode.MODEL:
            more = self._replicas(pool, _since(status), at)
            return more, {
                share.batch_uid: Account().add(more.to_json(), share.fraction).usage()
                for share in status.shares or []
            }
        account, by_batch = Account(), dict[str, Account]()
        for pod in map(Pod, self._cluster[kinds.POD].where("quarantined", key_of(pool))):
            since = max(filter(None, (_since(status), handed_over_at(pod))), default=None)
            (seconds,) = divide(*span(pod, since, at))
            account.charge(self._meter.tariff_of(pod), [(Part.IDLE, seconds)])
        for job in jobs:
            self._meter.add_episode(account, job, at)
            if payer := self._payer(job):
                self._meter.add_episode(by_batch.setdefault(payer, Account()), job, at)
        return account.usage(), {uid: own.usage() for uid, own in by_batch.items()}

    def _payer(self, job: Json) -> str | None:
        """The batch for which a trainer sent it. A grader is paid for by its episode."""
        namespace, graded = graded_key(job)
        batch = self._cluster[kinds.BATCH].get((namespace, label(job, names.TURN_LABEL) or ""))
        is_its_own = batch and (
            batch["metadata"]["creationTimestamp"] <= job["metadata"]["creationTimestamp"]
        )
        return batch["metadata"]["uid"] if batch and is_its_own and not graded else None

    def _with_spares(self, key: Key, own: Usage | None) -> Account:
        spares = self._cluster[kinds.SANDBOX_POOL].get((key[0], workload_name(key[1])))
        return Account(own).add(stored_usage(spares) if spares else None)

    def _replicas(self, pool: Json, since: datetime | None, at: datetime) -> Usage:
        (watch := self._watch(key_of(pool))).tick()
        seen, account, ended = watch.activity, Account(), _ended(pool)
        pods = [
            pod
            for pod in map(Pod, self._cluster[kinds.POD].where("pool", key_of(pool)))
            if controller_of(pod.json, pool["kind"]).get("uid") == pool["metadata"]["uid"]
            and pod.uid not in ended
        ]
        seconds = (at - since).total_seconds() if since else 0
        busy = min(seen.busy_seconds / seconds, 1) if seconds > 0 else 0
        parts = [(pod, rules.replica_parts(pod, since, at, busy)) for pod in pods]
        self._meter.charge(account, parts, seen)
        return account.usage()


def _since(status: PoolStatus) -> datetime | None:
    return status.usage.metered_at if status.usage else None


def _ended(pool: Json) -> set[str]:
    return {tally["uid"] for tally in pool["status"].get("counted", []) if tally["ended"]}
