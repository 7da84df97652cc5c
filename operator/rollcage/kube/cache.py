"""The newest known state of each object, fed by watches, lists and our own writes."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable

from rollcage.api.base import Json

Key = tuple[str, str]
# Called with the object before and after a change. Either may be None.
Listener = Callable[[Json | None, Json | None], None]

# Longer than any request or watch event is in flight.
_TOMBSTONE_SECONDS = 300


def key_of(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


class Cache:
    """Never goes back in time, whatever order its sources answer in."""

    def __init__(self, **indexes: Callable[[Json], Hashable]) -> None:
        self.listeners: list[Listener] = []
        self._objects: dict[Key, Json] = {}
        self._indexers = indexes
        self._indexed: dict[tuple[str, Hashable], set[Key]] = defaultdict(set)
        self._tombstones: dict[str, float] = {}
        self._waiters: dict[Key, set[asyncio.Timeout]] = {}

    def __len__(self) -> int:
        return len(self._objects)

    @contextlib.asynccontextmanager
    async def until_changed(self, obj: Json) -> AsyncIterator[None]:
        """Cuts its block short with TimeoutError, once the cache has anything but this object."""
        key = key_of(obj)
        async with asyncio.timeout(None if self.get(key) is obj else 0) as timeout:
            (waiters := self._waiters.setdefault(key, set())).add(timeout)
            try:
                yield
            finally:
                waiters.discard(timeout)
                if not waiters and self._waiters.get(key) is waiters:
                    del self._waiters[key]

    def get(self, key: Key) -> Json | None:
        return self._objects.get(key)

    def all(self) -> list[Json]:
        return list(self._objects.values())

    def where(self, index: str, value: Hashable) -> list[Json]:
        return [self._objects[key] for key in self._indexed.get((index, value), ())]

    def put(self, obj: Json) -> None:
        old = self._objects.get(key_of(obj))
        if obj["metadata"]["uid"] in self._tombstones or (old and _version(old) >= _version(obj)):
            return
        obj["metadata"].pop("managedFields", None)
        self._replace(old, obj)

    def drop(self, obj: Json) -> None:
        self._tombstones[obj["metadata"]["uid"]] = time.monotonic()
        old = self._objects.get(key_of(obj))
        if old and old["metadata"]["uid"] == obj["metadata"]["uid"]:
            self._replace(old, None)

    def prune(self, listed: Iterable[Json], version: int, namespace: str | None) -> None:
        """Drops what a list at that version no longer has. A broken watch misses deletions."""
        alive = {obj["metadata"]["uid"] for obj in listed}
        for obj in self.all():
            in_scope = namespace in (None, key_of(obj)[0])
            if in_scope and _version(obj) <= version and obj["metadata"]["uid"] not in alive:
                self.drop(obj)
        self.forget_old_deletions()

    def forget_old_deletions(self) -> None:
        oldest = time.monotonic() - _TOMBSTONE_SECONDS
        self._tombstones = {uid: at for uid, at in self._tombstones.items() if at > oldest}

    def _replace(self, old: Json | None, new: Json | None) -> None:
        if old:
            del self._objects[key_of(old)]
            for entry in self._entries(old):
                self._indexed[entry].discard(key_of(old))
                if not self._indexed[entry]:
                    del self._indexed[entry]
        if new:
            self._objects[key_of(new)] = new
            for entry in self._entries(new):
                self._indexed[entry].add(key_of(new))
        for timeout in self._waiters.pop(key_of(new or old or {}), ()):
            if not timeout.expired():
                timeout.reschedule(0)
        for listener in self.listeners:
            listener(old, new)

    def _entries(self, obj: Json) -> list[tuple[str, Hashable]]:
        return [(name, indexer(obj)) for name, indexer in self._indexers.items()]
