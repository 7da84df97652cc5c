"""Reconciles a RolloutBatch: creates its episodes, adds them up, and deletes it after its TTL.

An episode has a finalizer, so one that is deleted early is (1) given a verdict, (2) added to the
batch's `deleted` totals, and only then (3) let go. It is thus counted once and never run again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.resources.batch import BatchPhase, BatchSpec, BatchStatus
from rollcage.api.resources.episode import EpisodePhase
from rollcage.clock import monotonic
from rollcage.controllers.batch import task_lists
from rollcage.controllers.batch.spend_limits import Spending
from rollcage.controllers.episode.clean_up import STORED, expire, mark_stored
from rollcage.controllers.runtime.cluster import batch_key
from rollcage.controllers.services import Services
from rollcage.errors import InvalidSpec, RollcageError
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.queue import WorkQueue
from rollcage.rules.batch import state_machine as rules
from rollcage.rules.views import controller_of, holds, is_deleting, label

T = TypeVar("T")

# So that one large batch does not take every connection, or keep its status waiting.
_WRITES_AT_ONCE = 16
_WRITES_A_TURN = 128
# Each write stores the whole batch again, tasks and all, and sends it to every watcher.
_PROGRESS_EVERY_SECONDS = 1.0
_COALESCE_SECONDS = 0.05
# A turn reads every episode, so a large batch takes its turns less often.
_EPISODES_A_SECOND = 4000
_RETRY_REFUSED_SECONDS = 5
_STORED_POLL_SECONDS = 0.5
# A client uploads its tasks just after it has created the batch.
_TASKS_WAIT_SECONDS = 300


@dataclass
class _Known:
    version: tuple[str, int]
    spec: BatchSpec
    task_list: str | None = None
    written_at: float = 0
    problem: str = ""
    refused_until: float = 0


class BatchController:
    def __init__(self, services: Services) -> None:
        self.queue = WorkQueue("batches")
        self._cluster, self._events = services.cluster, services.events
        self._archivist, self._services = services.archivist, services
        self._known: dict[Key, _Known] = {}
        self._spending = Spending(services, self.queue)
        self.queue.follow(self._cluster[kinds.BATCH])
        self._cluster[kinds.EPISODE].listeners.append(self._on_episode)
        self._cluster[kinds.POD].listeners.append(self._on_pod)

    def images_of(self, key: Key) -> list[str | None]:
        """Of each task of an unfinished batch, wherever its tasks are kept."""
        known = self._known.get(key)
        return [t.image or known.spec.template.image for t in known.spec.tasks] if known else []

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        is_going = new and is_deleting(new) and not (old and is_deleting(old))
        if new and is_going and (name := label(new, names.BATCH_LABEL)):
            self._add_soon((key_of(new)[0], name))

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        if _what_counts(old) != _what_counts(new):
            self._add_soon(batch_key(new or old or {}))

    def _add_soon(self, key: Key) -> None:
        batch = self._cluster[kinds.BATCH].get(key)
        size = batch["status"].get("episodes", 0) if batch else 0
        self.queue.add(key, max(_COALESCE_SECONDS, size / _EPISODES_A_SECOND))

    async def reconcile(self, key: Key) -> None:
        await self._spending.guard(key)
        batch = self._cluster[kinds.BATCH].get(key)
        if batch and "finishedAt" not in batch["status"] and not is_deleting(batch):
            await self._advance(key, batch)
        else:
            self._known.pop(key, None)
            if batch and not is_deleting(batch):
                await self._after_the_end(batch)
        await self._release_episodes(key)

    async def _advance(self, key: Key, batch: Json) -> None:
        status = BatchStatus.from_stored(batch["status"])
        try:
            known = await self._parse(key, batch)
        except (ValidationError, RollcageError) as error:
            await self._cannot_read(batch, status, error)
            return
        episodes = self._episodes(batch)
        if missing := rules.unaccounted(status, episodes):
            for index in missing:
                name = rules.episode_name(batch, known.spec, index)
                await self._cluster.read_live(kinds.EPISODE, (key[0], name))
            episodes = self._episodes(batch)
        plan = rules.decide(known.spec, status, episodes, self._cluster.now(), known.problem)
        await self._store(batch, known, status, plan.status.replace(task_list=known.task_list))
        if plan.revisit_in is not None:
            self.queue.add(key, plan.revisit_in)
        await self._create(batch, known, plan.create[:_WRITES_A_TURN])
        if len(plan.create) > _WRITES_A_TURN and not known.problem:
            self.queue.add(key)

    async def _cannot_read(self, batch: Json, status: BatchStatus, error: Exception) -> None:
        message = explain(error, "spec") if isinstance(error, ValidationError) else str(error)
        age = self._cluster.now() - datetime.fromisoformat(batch["metadata"]["creationTimestamp"])
        is_late = bool(status.task_list) or age.total_seconds() > _TASKS_WAIT_SECONDS
        is_missing = isinstance(error, task_lists.TasksMissing)
        if isinstance(error, ValidationError | InvalidSpec) or (is_missing and is_late):
            await self._cluster.write_status(
                batch, rules.refuse(status, message, self._cluster.now())
            )
            self._events.emit(batch, "InvalidSpec", message, warning=True)
            return
        if (waiting := rules.waiting_for_tasks(status, message, self._cluster.now())) != status:
            await self._cluster.write_status(batch, waiting)
        self.queue.add(key_of(batch), 1)

    async def _parse(self, key: Key, batch: Json) -> _Known:
        version = batch["metadata"]["uid"], batch["metadata"]["generation"]
        if key not in self._known or self._known[key].version != version:
            spec, copy = BatchSpec.from_stored(batch["spec"]), None
            if (old := self._known.get(key)) and old.task_list and old.version[0] == version[0]:
                spec, copy = spec.replace(tasks=old.spec.tasks), old.task_list
            elif spec.tasks_from:
                spec, copy = await task_lists.load(self._services, batch, spec, spec.tasks_from)
            self._known[key] = _Known(version, spec, copy)
        return self._known[key]

    def _episodes(self, batch: Json) -> dict[int, Json]:
        return {
            index: episode
            for episode in self._cluster[kinds.EPISODE].where("batch", key_of(batch))
            if controller_of(episode, batch["kind"])["uid"] == batch["metadata"]["uid"]
            and (index := rules.episode_index(episode)) is not None
        }

    async def _store(self, batch: Json, known: _Known, old: BatchStatus, new: BatchStatus) -> None:
        if new == old and not self._spending.has_pods_to_count(batch):
            return
        too_soon = known.written_at + _between_writes(new) - monotonic()
        if too_soon > 0 and _what_is_urgent(new) == _what_is_urgent(old):
            self.queue.add(key_of(batch), too_soon)
            return
        await self._cluster.write_status(batch, self._spending.metered(batch, new))
        known.written_at = monotonic()
        if old.phase is BatchPhase.PENDING:
            self._events.emit(batch, "Started", f"{new.episodes} episodes")
        unfillable = _unfillable(new)
        if unfillable > _unfillable(old) and known.spec.spare_rollouts_per_task and not new.cut:
            message = f"{unfillable} groups can no longer be filled"
            self._events.emit(batch, "GroupUnfillable", message, warning=True)
        if new.phase is BatchPhase.FINISHED:
            self._events.emit(
                batch, "Finished", next(c.message for c in new.conditions if c.type == "Complete")
            )

    async def _create(self, batch: Json, known: _Known, indexes: list[int]) -> None:
        async def create(index: int) -> None:
            await self._cluster.create_once(rules.episode_manifest(batch, known.spec, index))

        if (wait := known.refused_until - monotonic()) > 0:
            self.queue.add(key_of(batch), wait)
            return
        try:
            await _in_groups(create, indexes)
            known.problem = ""
        except ApiError as error:
            known.problem = str(error)
            known.refused_until = monotonic() + _RETRY_REFUSED_SECONDS
            self.queue.add(key_of(batch))

    async def _after_the_end(self, batch: Json) -> None:
        if holds(batch, STORED):
            await expire(self._cluster, self.queue, batch)
        elif self._spending.has_pods_to_count(batch):
            await self._count_pods(batch)
        elif self._archivist.has_batch(batch, list(self._episodes(batch).values())):
            await mark_stored(self._cluster, batch, BatchStatus)
        else:
            self.queue.add(key_of(batch), _STORED_POLL_SECONDS)

    async def _count_pods(self, batch: Json) -> None:
        status = BatchStatus.from_stored(batch["status"])
        counted = status.after_verdicts and status.after_verdicts.metered_at
        wait = (
            _between_writes(status) - (self._cluster.now() - counted).total_seconds()
            if counted
            else 0
        )
        if wait > 0:
            self.queue.add(key_of(batch), wait)
        else:
            await self._cluster.write_status(batch, self._spending.metered(batch, status))

    async def _release_episodes(self, key: Key) -> None:
        leaving: dict[str | None, list[Json]] = {}
        for episode in self._cluster[kinds.EPISODE].where("batch", key):
            if is_deleting(episode):
                owner = controller_of(episode, kinds.BATCH.name).get("uid")
                leaving.setdefault(owner, []).append(episode)
        for owner, episodes in leaving.items():
            batch = await self._cluster.find(kinds.BATCH, key, owner) if owner else None
            if batch and "finishedAt" not in batch["status"] and not is_deleting(batch):
                counted = rules.deleted_indexes(BatchStatus.from_stored(batch["status"]))
                free = {*counted, None}
                episodes = [e for e in episodes if rules.episode_index(e) in free]
            await _in_groups(self._cluster.remove_finalizer, episodes)


def _between_writes(status: BatchStatus) -> float:
    return max(_PROGRESS_EVERY_SECONDS, 4 * status.episodes / _EPISODES_A_SECOND)


def _unfillable(status: BatchStatus) -> int:
    return status.groups.unfillable if status.groups else 0


def _what_is_urgent(status: BatchStatus) -> object:
    return status.phase, status.cut


def _what_counts(episode: Json | None) -> object:
    if episode is None:
        return None
    status = episode["status"]
    counts = status.get("outcome"), status.get("restarts"), status.get("preemptions")
    return counts, status["phase"] == EpisodePhase.READY, is_deleting(episode), batch_key(episode)


async def _in_groups(write: Callable[[T], Awaitable[None]], items: list[T]) -> None:
    """Lets each group end before it raises, so that no write is in flight after the reconcile."""
    for start in range(0, len(items), _WRITES_AT_ONCE):
        group = map(write, items[start : start + _WRITES_AT_ONCE])
        for error in await asyncio.gather(*group, return_exceptions=True):
            if error:
                raise error
