"""An episode's checkpoints in the store. Each attempt writes to two slots in turn."""

import asyncio
from collections.abc import Callable
from typing import IO

from rollcage.agent_client import archives
from rollcage.agent_client.agent import Agent
from rollcage.api.sandbox.checkpoints import Checkpoint
from rollcage.results.checkpoint_format import Damaged, Header, Opened, content_digest, seal, unseal
from rollcage.results.remote import RemoteStore
from rollcage.rules import store_keys
from rollcage.views.objects import Object

_SLOTS = 2


async def read(store: RemoteStore, key: str) -> Opened | None:
    """None if there is none. Raises Damaged."""
    with archives.spool() as sealed:
        return await asyncio.to_thread(unseal, sealed) if await store.save(key, sealed) else None


async def whole(
    store: RemoteStore, episode: Object, attempt: int, on_damage: Callable[[str], None]
) -> list[tuple[str, Opened]]:
    """That attempt's, with their keys, from the newest."""
    found = []
    for key in (store_keys.checkpoint_slot(episode, attempt, slot) for slot in range(_SLOTS)):
        try:
            if opened := await read(store, key):
                found.append((key, opened))
        except Damaged as damage:
            on_damage(f"{key} is passed over: {damage}")
    return sorted(found, key=lambda each: -each[1].header.number)


class Saver:
    """For one attempt. Calls must not overlap."""

    def __init__(self, episode: Object, attempt: int, spec: Checkpoint) -> None:
        self._episode, self._attempt, self._spec = episode, attempt, spec
        self._number: int | None = None
        self._saved: bytes | None = None

    async def snapshot(self, agent: Agent) -> IO[bytes]:
        spec, archive = self._spec, archives.spool()
        await agent.save_snapshot(archive, spec.max_mib << 20, spec.paths, spec.exclude or [])
        return archive

    async def save(
        self, store: RemoteStore, archive: IO[bytes], state: bytes, seconds: float
    ) -> None:
        """Does nothing if neither the files nor the state have changed."""
        if (digest := await asyncio.to_thread(content_digest, state, archive)) == self._saved:
            return
        if self._number is None:  # another process may have saved some
            found = await whole(store, self._episode, self._attempt, lambda _: None)
            self._number = found[0][1].header.number + 1 if found else 0
            for _, opened in found:
                opened.archive.close()
        key = store_keys.checkpoint_slot(self._episode, self._attempt, self._number % _SLOTS)
        self._saved = None
        await self._put(store, key, archive, state, seconds)
        self._number, self._saved = self._number + 1, digest

    async def save_as(
        self, store: RemoteStore, name: str, archive: IO[bytes], state: bytes
    ) -> None:
        await self._put(store, store_keys.named_checkpoint(self._episode, name), archive, state, 0)

    async def _put(
        self, store: RemoteStore, key: str, archive: IO[bytes], state: bytes, seconds: float
    ) -> None:
        header = Header(
            attempt=self._attempt,
            number=self._number or 0,
            seconds=round(seconds, 3),
            paths=self._spec.paths,
            exclude=self._spec.exclude or [],
            state_bytes=len(state),
        )
        with await asyncio.to_thread(seal, header, state, archive) as sealed:
            await store.put(key, sealed)
