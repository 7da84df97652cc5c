"""Adds up a batch's usage, enters it in its run's ledger, and stops the batch at a limit.

A batch of a run (1) gets a finalizer before it has episodes. When it is stored or deleted,
(2) its last figure is entered, in a write guarded by the ledger's version, and only then (3) is it
let go. The ledger forgets how much was that batch's only after that, so it is counted once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchStatus
from rollcage.api.resources.run import CountedBatch, RunStatus
from rollcage.api.usage import Part, PoolShare, Usage
from rollcage.clock import monotonic
from rollcage.controllers.episode.clean_up import STORED
from rollcage.controllers.runtime import metrics
from rollcage.controllers.services import Services
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.queue import WorkQueue
from rollcage.rules.batch.state_machine import deleted_indexes, episode_index
from rollcage.rules.conditions import with_condition
from rollcage.rules.usage import spend_limits as rules
from rollcage.rules.usage.account import Account, Sums, stored_usage
from rollcage.rules.usage.metering import after_verdict
from rollcage.rules.views import Pod, controller_of, has_finalizer, holds, is_deleting, label

_ENTER_EVERY_SECONDS = 10


@dataclass
class _Recent:
    usage: Usage | None = None
    read_at: float = 0
    pace: rules.Pace = field(default_factory=rules.Pace)
    entered_at: float = field(default_factory=monotonic)


class Spending:
    def __init__(self, services: Services, batches: WorkQueue) -> None:
        self._services, self._cluster, self._queue = services, services.cluster, batches
        self._recent: dict[str, _Recent] = {}
        self._cluster[kinds.RUN].listeners.append(self._on_run)
        self._cluster[kinds.BATCH].listeners.append(self._on_batch)

    def _on_run(self, old: Json | None, new: Json | None) -> None:
        if new and (not old or old["spec"] != new["spec"]):
            for batch in self._open_batches((key_of(new)[0], rules.run_of(new))):
                self._queue.add(key_of(batch))

    def _on_batch(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._recent.pop(old["metadata"]["uid"], None)

    def metered(self, batch: Json, new: BatchStatus) -> BatchStatus:
        """A status that is about to be stored, with its usage."""
        old = BatchStatus.from_stored(batch["status"])
        if new.deleted and (leaving := deleted_indexes(new) - deleted_indexes(old)):
            account = Account(old.deleted.usage if old.deleted else None)
            for episode in self._episodes(batch):
                if episode_index(episode) in leaving:
                    account.add(stored_usage(episode))
            new = new.replace(deleted=new.deleted.replace(usage=account.usage()))
        at = self._cluster.now()
        stayed = self._add_stays(Account(old.after_verdicts), batch, at).usage(at)
        if old.finished_at and old.usage:  # its episodes may be going
            usage = self._add_stays(Account(old.usage), batch, at).usage(at)
            return new.replace(usage=usage.replace(pools=old.usage.pools), after_verdicts=stayed)
        return new.replace(usage=self._usage(batch, new, at), after_verdicts=stayed)

    def has_pods_to_count(self, batch: Json) -> bool:
        """They have been deleted, and wait for the batch's next write."""
        return any(is_deleting(pod.json) for pod, _ in self._stays(batch, self._cluster.now()))

    def _stays(self, batch: Json, at: datetime) -> Iterator[tuple[Pod, float]]:
        for pod in map(Pod, self._cluster[kinds.POD].where("batch", key_of(batch))):
            key = key_of(batch)[0], label(pod.json, names.EPISODE_LABEL) or ""
            episode = self._cluster[kinds.EPISODE].get(key)
            if (
                episode
                and _is_of(batch, episode)
                and (stay := after_verdict(batch, episode, pod, at))
            ):
                yield pod, stay

    def _add_stays(self, account: Account, batch: Json, at: datetime) -> Account:
        for pod, seconds in self._stays(batch, at):
            account.charge(self._services.meter.tariff_of(pod), [(Part.IDLE, seconds)])
        return account

    def _episodes(self, batch: Json) -> Iterator[Json]:
        for episode in self._cluster[kinds.EPISODE].where("batch", key_of(batch)):
            if _is_of(batch, episode):
                yield episode

    def _usage(self, batch: Json, status: BatchStatus, at: datetime) -> Usage:
        deleted = deleted_indexes(status)
        account = Account(status.deleted.usage if status.deleted else None, status.after_verdicts)
        self._add_stays(account, batch, at)
        for episode in self._episodes(batch):
            if not deleted or episode_index(episode) not in deleted:
                self._services.meter.add_episode(account, episode, at)
        # The stored copy stands for a pool that has been deleted.
        pools = dict((status.usage.pools if status.usage else None) or {})
        for name, share in self._services.pool_meter.shares_of(batch, at).items():
            if share.total.pod_seconds > (pools[name].total.pod_seconds if name in pools else 0):
                pools[name] = PoolShare.from_stored(share.to_json())
        for own in pools.values():
            account.add(own.to_json())
        return account.usage(at).replace(pools=pools or None)

    def _usage_now(self, batch: Json, fresh: bool = False) -> Usage:
        if "finishedAt" in batch["status"]:
            return Usage.from_stored(batch["status"].get("usage", {}))
        recent = self._recent.setdefault(batch["metadata"]["uid"], _Recent())
        is_old = monotonic() - recent.read_at >= recent.pace.interval(_size(batch)) / 2
        if fresh or recent.usage is None or is_old:
            recent.usage = self._usage(
                batch, BatchStatus.from_stored(batch["status"]), self._cluster.now()
            )
            recent.read_at = monotonic()
        return recent.usage

    async def guard(self, key: Key) -> None:
        """Comes before anything else is done for a batch. It may change the cached batch."""
        if not (batch := self._cluster[kinds.BATCH].get(key)):
            return
        if "finishedAt" in batch["status"] or is_deleting(batch):
            if has_finalizer(batch) and (holds(batch, STORED) or is_deleting(batch)):
                await self._enter(batch, self._usage_now(batch, fresh=True))
                await self._cluster.remove_finalizer(batch)
            self._recent.pop(batch["metadata"]["uid"], None)
            return
        if run := batch["spec"].get("run"):
            batch = await self._join(batch, run)
            await self._enter_progress(batch)
        if rules.why_stopped(batch) is None:
            await self._check(batch)

    async def _join(self, batch: Json, run: str) -> Json:
        namespace, metadata = key_of(batch)[0], batch["metadata"]
        for ledger in rules.new_ledgers(namespace, run):
            if not self._cluster[kinds.RUN].where("run", (namespace, run)):
                await self._cluster.create_once(ledger)
        if not has_finalizer(batch):
            finalizers = [*metadata.get("finalizers", []), names.FINALIZER]
            patch = {"finalizers": finalizers, "resourceVersion": metadata["resourceVersion"]}
            batch = await self._cluster.kube.merge(batch, {"metadata": patch})
            self._cluster.remember(batch)
        return batch

    async def _enter_progress(self, batch: Json) -> None:
        recent = self._recent.setdefault(batch["metadata"]["uid"], _Recent())
        if monotonic() - recent.entered_at >= _ENTER_EVERY_SECONDS:
            recent.entered_at = monotonic()
            await self._enter(batch, Usage.from_stored(batch["status"].get("usage", {})))

    async def _enter(self, batch: Json, usage: Usage) -> None:
        if ledger := rules.keeper(self._cluster[kinds.RUN].where("run", _run_key(batch))):
            old = RunStatus.from_stored(ledger["status"])
            if (new := rules.enter(old, batch, usage)) != old:
                is_open = partial(self._is_open, key_of(batch)[0])
                await self._cluster.write_status(ledger, rules.without_closed(new, is_open))

    def _is_open(self, namespace: str, counted: CountedBatch) -> bool:
        batch = self._cluster[kinds.BATCH].get((namespace, counted.name))
        return bool(batch and batch["metadata"]["uid"] == counted.uid and _may_spend(batch))

    def _open_batches(self, run: Key) -> list[Json]:
        return list(filter(_may_spend, self._cluster[kinds.BATCH].where("run", run)))

    async def _check(self, batch: Json) -> None:
        card, shares = self._cluster.settings.costs.rate_card, []
        for scope, who, limit, spent in self._limits(batch):
            unpriced = bool(self._usage_now(batch).unpriced_seconds)
            if why := rules.reached(limit, spent, card.currency if card else None, unpriced):
                status, message = BatchStatus.from_stored(batch["status"]), f"{who} {why}"
                conditions = with_condition(
                    status.conditions,
                    rules.LIMIT_REACHED,
                    True,
                    scope,
                    message,
                    self._cluster.now(),
                )
                await self._cluster.write_status(batch, status.replace(conditions=conditions))
                metrics.SPEND_LIMITS.labels(key_of(batch)[0], scope).inc()
                self._services.events.emit(batch, rules.LIMIT_REACHED, message, warning=True)
                return
            shares.append(rules.share_used(limit, spent))
        if shares:
            pace = self._recent.setdefault(batch["metadata"]["uid"], _Recent()).pace
            pace.note(max(shares), monotonic(), _size(batch))
            self._queue.add(key_of(batch), pace.interval(_size(batch)))

    def _limits(self, batch: Json) -> Iterator[tuple[str, str, Json, Sums]]:
        """Each that applies: its scope, whose it is, the limit, and what counts against it."""
        if limit := batch["spec"].get("spendLimit"):
            yield rules.BATCH_SCOPE, "the batch", limit, self._usage_now(batch).total.to_json()
        run, stage = _run_key(batch), batch["spec"].get("stage")
        ledgers = self._cluster[kinds.RUN].where("run", run)
        for spec in (ledger["spec"] for ledger in ledgers):
            if limit := spec.get("stages", {}).get(stage, {}).get("spendLimit"):
                yield "Stage", f"the stage {stage}", limit, self._spent(run, ledgers, stage)
            if limit := spec.get("spendLimit"):
                yield "Run", f"the run {run[1]}", limit, self._spent(run, ledgers, None)

    def _spent(self, run: Key, ledgers: list[Json], stage: str | None) -> Sums:
        used = {
            batch["metadata"]["uid"]: self._usage_now(batch).total
            for batch in self._open_batches(run)
            if stage in (None, batch["spec"].get("stage"))
        }
        return rules.spent_now((rules.keeper(ledgers) or {})["status"], stage, used)


def _is_of(batch: Json, episode: Json) -> bool:
    return bool(controller_of(episode, batch["kind"]).get("uid") == batch["metadata"]["uid"])


def _run_key(batch: Json) -> Key:
    return key_of(batch)[0], batch["spec"].get("run", "")


def _may_spend(batch: Json) -> bool:
    """Its last figure is not known to be in the ledger."""
    return has_finalizer(batch) or not ("finishedAt" in batch["status"] or is_deleting(batch))


def _size(batch: Json) -> int:
    return int(batch["status"].get("episodes", 0))
