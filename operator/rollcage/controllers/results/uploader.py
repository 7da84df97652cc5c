"""Gets each episode's record, commands and artifacts into the results store.

A verdict never waits for this. A pod does, while it lives, and so does a TTL. Nothing is written to
the cluster as proof: storing twice is harmless, so a new leader stores again what is still there.
"""

import asyncio
import contextlib
import io
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import IO

import aiohttp
from pydantic import ValidationError

from rollcage.agent_client.agent import Agent
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.controllers.results import collect
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.cluster import Cluster, graded_key
from rollcage.controllers.runtime.events import Events
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.kube.client import ApiError
from rollcage.results.redaction import Redactor
from rollcage.results.remote import RemoteStore
from rollcage.results.rows import row
from rollcage.results.summaries import summary
from rollcage.rules import store_keys
from rollcage.rules.views import Pod, annotation, has_finalizer, is_deleting

logger = logging.getLogger(__name__)

_UPLOADS_AT_ONCE = 16
_COLLECTIONS_AT_ONCE = 32
_COLLECTION_SECONDS = 60
_RETRY_SECONDS = 2


class Archivist:
    def __init__(
        self, cluster: Cluster, namespaces: Namespaces, events: Events, http: aiohttp.ClientSession
    ) -> None:
        # Called with an episode or a batch, when a job for it has ended.
        self.listeners: list[Callable[[Json], None]] = []
        self._cluster, self._namespaces = cluster, namespaces
        self._events, self._http = events, http
        # By the UID of the episode or batch, then by what is stored. A finished job is None.
        self._jobs: dict[str, dict[str, asyncio.Task[None] | None]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._collecting: dict[str, asyncio.Timeout] = {}
        self._secrets: dict[str, set[bytes]] = {}
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._collections = asyncio.Semaphore(_COLLECTIONS_AT_ONCE)
        metrics.UNSTORED.set_function(lambda: len(self._running))
        for kind in (kinds.EPISODE, kinds.BATCH):
            cluster[kind].listeners.append(self._on_owner)
        cluster[kinds.POD].listeners.append(self._on_pod)

    async def note_secrets(self, episode: Json) -> None:
        """Their values as the pod gets them, since a Secret can change while an episode runs."""
        if values := await self._secret_values(episode):
            self._secrets[episode["metadata"]["uid"]] = values

    def has_pod(self, episode: Json, pod: Pod) -> bool:
        """Each of these starts the work if need be, and says whether it is done."""
        return self._has(episode, pod.uid, partial(self._store_pod, episode, pod))

    def has_episode(self, episode: Json) -> bool:
        key, uid = key_of(episode), episode["metadata"]["uid"]
        is_grader = bool(graded_key(episode)[1])
        return (
            (is_grader or self._has(episode, "record", partial(self._store_record, episode)))
            and not any(self._jobs.get(uid, {}).values())
            and not any(map(has_finalizer, self._cluster[kinds.POD].where("episode", key)))
            and not self._cluster[kinds.EPISODE].where("graded", key)
        )

    def has_batch(self, batch: Json, episodes: list[Json]) -> bool:
        store = partial(self._store_batch, batch)
        is_next = self._has_index_entry(batch) and all(map(self.has_episode, episodes))
        return is_next and self._has(batch, "record", store)

    def has_removed_checkpoints(self, episode: Json) -> bool:
        remove = partial(RemoteStore.delete_below, folder=store_keys.checkpoints(episode))
        return self._has(episode, "checkpoints", partial(self._until_done, episode, remove))

    def _has_index_entry(self, batch: Json) -> bool:
        """From the start, so that a run knows of a batch that is deleted before its end."""
        return "run" not in batch["spec"] or self._has(batch, "index", partial(self._index, batch))

    async def _index(self, batch: Json) -> None:
        key = store_keys.index_entry(batch["spec"]["run"], store_keys.folder_of(batch))
        await self._put(batch, key, json.dumps(summary(batch)).encode())

    async def _store_batch(self, batch: Json) -> None:
        key = store_keys.batch(store_keys.folder_of(batch))
        await self._put(batch, key, json.dumps(summary(batch)).encode())
        if "run" in batch["spec"]:
            await self._index(batch)

    def _has(self, owner: Json, what: str, job: Callable[[], Coroutine[None, None, None]]) -> bool:
        jobs = self._jobs.setdefault(owner["metadata"]["uid"], {})

        def end(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            jobs[what] = None
            if not task.cancelled() and task.exception():
                logger.error("storing results failed", exc_info=task.exception())
                del jobs[what]
            for listener in self.listeners:
                task.get_loop().call_later(0 if what in jobs else _RETRY_SECONDS, listener, owner)

        if what not in jobs:
            jobs[what] = task = asyncio.create_task(job())
            self._running.add(task)
            task.add_done_callback(end)
        return jobs[what] is None

    def _on_owner(self, old: Json | None, new: Json | None) -> None:
        if old and not (new and new["metadata"]["uid"] == old["metadata"]["uid"]):
            if "outcome" not in old["status"] and _may_have_submitted(old):
                self._has(old, "clean-up", partial(self._delete_submissions, old))
            self._jobs.pop(old["metadata"]["uid"], None)
            self._secrets.pop(old["metadata"]["uid"], None)
        if new and new["kind"] == kinds.BATCH.name:
            self._has_index_entry(new)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and not (new and Pod(new).is_usable):
            timeout = self._collecting.pop(Pod(old).uid, None)
            if timeout and not timeout.expired():
                timeout.reschedule(0)

    async def _store_record(self, episode: Json) -> None:
        record = (redactor := await self._redactor(episode)).record(row(episode))
        key = store_keys.record(record["folder"], record["episode"])

        async def put(store: RemoteStore) -> None:
            # An earlier leader may have known values that the Secrets no longer have.
            if redactor.patterns == () or not await store.save(key, io.BytesIO()):
                await store.put(key, json.dumps(record).encode())

        await self._until_done(episode, put)
        await self._delete_submissions(episode)

    async def _delete_submissions(self, episode: Json) -> None:
        if _may_have_submitted(episode):
            for attempt in range(episode["status"]["restarts"] + 1):
                key = store_keys.submission(episode, attempt)
                await self._until_done(episode, partial(RemoteStore.delete, key=key))

    async def _store_pod(self, episode: Json, pod: Pod) -> None:
        async with self._collections:
            agent = Agent.at(self._http, pod.address or "", await self._namespaces.pod_token(pod))
            found = collect.Collection(episode, await self._redactor(episode))
            current = self._cluster[kinds.POD].get(key_of(pod.json))
            seconds = _COLLECTION_SECONDS if current and Pod(current).is_usable else 0
            try:
                async with asyncio.timeout(seconds) as self._collecting[pod.uid]:
                    await found.take_from(agent)
            except TimeoutError:
                found.problems.append("the sandbox ended, or was too slow, before all was read")
            finally:
                self._collecting.pop(pod.uid, None)
        for problem in found.problems:
            self._events.emit(episode, "NotStored", problem, warning=True)
        graded = graded_key(episode)[1]
        name, prefix = (graded, store_keys.GRADER_PREFIX) if graded else (key_of(episode)[1], "")
        with contextlib.closing(found):
            for file, content in found.files().items():
                key = store_keys.file(store_keys.folder_of(episode), name, prefix + file)
                await self._put(episode, key, content)

    async def _redactor(self, episode: Json) -> Redactor:
        values = await self._secret_values(episode)
        return Redactor(None) if values is None else Redactor.of(values)

    async def _secret_values(self, episode: Json) -> set[bytes] | None:
        """Its own and those of the episode that it works for. None if some cannot be known."""
        namespace, values = key_of(episode)[0], set[bytes]()
        noted = self._secrets.get(episode["metadata"]["uid"], set())
        source = graded_key(episode)[1] or annotation(episode, names.SOURCE_ANNOTATION) or ""
        for each in filter(None, (episode, self._cluster[kinds.EPISODE].get((namespace, source)))):
            noted = noted | self._secrets.get(each["metadata"]["uid"], set())
            current = None
            with contextlib.suppress(ValidationError):
                spec = EpisodeSpec.from_stored(each["spec"])
                current = await self._namespaces.secret_values(namespace, spec)
            if current is None and not noted:
                return None
            values |= current or set()
        return values | noted

    async def _put(self, owner: Json, key: str, content: bytes | IO[bytes]) -> None:
        await self._until_done(owner, lambda store: store.put(key, content))

    async def _until_done(self, owner: Json, act: Callable[[RemoteStore], Awaitable[None]]) -> None:
        """Gives up only with a namespace that is being deleted, where no token can be had."""
        namespace = key_of(owner)[0]
        while True:
            try:
                async with self._uploads:
                    return await act(await self._namespaces.store(namespace, self._http))
            except RollcageError as error:
                current = self._cluster[kinds.BY_NAME[owner["kind"]]].get(key_of(owner))
                is_gone = current is None or is_deleting(current)
                if isinstance(error, ApiError) and error.status in (403, 404) and is_gone:
                    return None
                logger.warning("results wait: %s", error, extra={"namespace": namespace})
            await asyncio.sleep(_RETRY_SECONDS)


def _may_have_submitted(episode: Json) -> bool:
    return bool(episode["spec"].get("reward", {}).keys() & {"fresh", "verifier"})
