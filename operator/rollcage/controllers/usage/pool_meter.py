"""Meters verifier pools, and says what a batch's share of them is."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from rollcage.api import names
from rollcage.api.gpus import Gpu, ReplicaReport
from rollcage.api.resources.verifier_pool import PoolStatus
from rollcage.api.usage import Part, Usage
from rollcage.clock import monotonic
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.episode_meter import EpisodeMeter
from rollcage.kube import kinds
from rollcage.rules.pools.verifier_pool import workload_name
from rollcage.rules.usage import pool_metering as rules
from rollcage.rules.usage.account import Account
from rollcage.rules.usage.lifetimes import divide, handed_over_at, span
from rollcage.views.objects import Key
from rollcage.views.resources import Batch, Episode, VerifierPool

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
    gone_jobs: dict[str, Episode] = field(default_factory=dict)

    def tick(self) -> None:
        moment = monotonic()
        if self.asking:
            self.activity.busy_seconds += moment - self.asking_since
            self.has_asked = True
        self.asking_since = moment


class PoolMeter:
    """Watches how busy each pool is, and writes the pool's status with its usage and shares."""

    def __init__(self, cluster: Cluster, meter: EpisodeMeter) -> None:
        self._cluster, self._meter = cluster, meter
        self._watches: dict[Key, _Watch] = {}
        cluster.episodes.listeners.append(self._on_episode)

    def _on_episode(self, old: Episode | None, new: Episode | None) -> None:
        if old and not new and old.is_job and old.has_usage:
            pool = self._cluster.pools.get(old.labelled(names.JOB_LABEL))
            if pool and old.uid not in pool.ended_uids:
                self._watch(pool.key).gone_jobs[old.uid] = old

    def _watch(self, key: Key) -> _Watch:
        return self._watches.get(key) or self._watches.setdefault(key, _Watch(monotonic()))

    def forget(self, key: Key) -> None:
        self._watches.pop(key, None)

    def jobs(self, key: Key) -> list[Episode]:
        gone = self._watch(key).gone_jobs.values()
        return [*self._cluster.episodes.where("job", key), *gone]

    @contextlib.contextmanager
    def asking(self, key: Key) -> Iterator[None]:
        watch = self._watch(key) if self._cluster.pools.get(key) else _Watch(0)
        watch.tick()
        watch.asking += 1
        try:
            yield
        finally:
            watch.tick()
            watch.asking -= 1

    def read(self, key: Key, reports: list[ReplicaReport]) -> None:
        (watch := self._watch(key)).tick()
        seconds, served = monotonic() - watch.read_at, sum(each.served for each in reports)
        has_served = watch.served is not None and served > watch.served
        if not watch.has_asked and (has_served or any(each.queued for each in reports)):
            watch.activity.busy_seconds += seconds  # for other callers, whom only this shows
        gpus = [gpu for report in reports for gpu in report.gpus]
        watch.activity.read(watch.gpus, gpus, seconds)
        watch.read_at, watch.served, watch.gpus = monotonic(), served, gpus
        watch.has_asked = False

    async def store(self, pool: VerifierPool, new: PoolStatus) -> None:
        """Writes the status, with its usage, if it has changed or the sharing must."""
        key, old, at, watch = pool.key, pool.status, self._cluster.now(), self._watch(pool.key)
        is_model = pool.serves_model
        users = self._cluster.episodes.where("to_be_scored_by", key) if is_model else []
        batches = self._cluster.batches.where("unfinished_in", key[0])
        unfinished = {batch.uid for batch in batches}
        held = {batch.uid for batch in batches if batch.is_held}
        owners = (episode.owner(kinds.BATCH.name).uid for episode in users)
        fractions = rules.fractions(owners, held)
        sharing = {share.batch_uid for share in old.shares or [] if share.fraction}
        age = (at - since).total_seconds() if (since := rules.metered_at(pool)) else 0
        is_due = watch.activity.busy_seconds > 0 and age >= _WRITE_EVERY_SECONDS
        if not is_model and old.usage:
            is_due = self._with_warm_pods(key, old.job_usage).usage().total != old.usage.total
        if new == old and sharing == fractions.keys() & unfinished and not is_due:
            return
        ended = {tally.uid for tally in new.counted if tally.ended} - pool.ended_uids
        jobs = [job for job in self.jobs(key) if job.uid in ended]
        more, gained = self._unstored(pool, jobs, at)
        shares = rules.reshare(old.shares or [], gained, fractions, unfinished)
        if is_model:
            new = new.replace(usage=Account(old.usage, more).usage(at))
        else:
            own = Account(old.job_usage, more).usage()
            new = new.replace(job_usage=own, usage=self._with_warm_pods(key, own).usage(at))
        await self._cluster.write_status(pool, new.replace(shares=shares or None))
        watch.activity = rules.Activity()
        for uid in ended:
            watch.gone_jobs.pop(uid, None)
        if is_model:
            metrics.count_usage(key[0], "verifiers", more)

    def shares_of(self, batch: Batch, at: datetime) -> dict[str, Usage]:
        """Until then, by the pool's name, whether the pool has stored it or not."""
        namespace, uid, found = batch.namespace, batch.uid, {}
        for pool in self._cluster.pools.where("namespace", namespace):
            jobs = [
                job
                for job in self.jobs(pool.key)
                if self._payer(job) == uid and job.uid not in pool.ended_uids
            ]
            had = [share.usage for share in pool.status.shares or [] if share.batch_uid == uid]
            if jobs or had:
                gained = self._unstored(pool, jobs, at)[1].get(uid)
                found[pool.name] = Account(*had, gained).usage()
        return found

    def _unstored(
        self, pool: VerifierPool, jobs: list[Episode], at: datetime
    ) -> tuple[Usage, dict[str, Usage]]:
        """What these jobs and the pool's own pods add, and each batch's share of that."""
        if pool.serves_model:
            more = self._replicas(pool, rules.metered_at(pool), at)
            return more, {
                share.batch_uid: Account().add(more.to_json(), share.fraction).usage()
                for share in pool.status.shares or []
            }
        account, by_batch = Account(), dict[str, Account]()
        for pod in self._cluster.pods.where("quarantined", pool.key):
            since = max(filter(None, (rules.metered_at(pool), handed_over_at(pod))), default=None)
            (seconds,) = divide(*span(pod, since, at))
            account.charge(self._meter.tariff_of(pod), [(Part.IDLE, seconds)])
        for job in jobs:
            self._meter.add_episode(account, job, at)
            if payer := self._payer(job):
                self._meter.add_episode(by_batch.setdefault(payer, Account()), job, at)
        return account.usage(), {uid: own.usage() for uid, own in by_batch.items()}

    def _payer(self, job: Episode) -> str | None:
        """The batch for which a trainer sent it. A grader is paid for by its episode."""
        batch = self._cluster.batches.get(job.labelled(names.TURN_LABEL))
        return (
            batch.uid
            if batch and batch.created_at <= job.created_at and not job.is_grader
            else None
        )

    def _with_warm_pods(self, key: Key, own: Usage | None) -> Account:
        warm = self._cluster.warm_pools.get((key[0], workload_name(key[1])))
        return Account(own, warm.status.usage if warm else None)

    def _replicas(self, pool: VerifierPool, since: datetime | None, at: datetime) -> Usage:
        (watch := self._watch(pool.key)).tick()
        seen, account, ended = watch.activity, Account(), pool.ended_uids
        pods = [
            pod
            for pod in self._cluster.pods.where("pool", pool.key)
            if pod.is_owned_by(pool) and pod.uid not in ended
        ]
        seconds = (at - since).total_seconds() if since else 0
        busy = min(seen.busy_seconds / seconds, 1) if seconds > 0 else 0
        parts = [(pod, rules.replica_parts(pod, since, at, busy)) for pod in pods]
        self._meter.charge(account, parts, seen)
        return account.usage()
