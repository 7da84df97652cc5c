"""Where results are read: the cluster while it has them, and the results store after that."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import IO

import aiohttp

from rollcage.agent_client.access import NothingHasRun, read_access
from rollcage.agent_client.link import new_session
from rollcage.api.base import Json
from rollcage.cli.target import Target, bare, find, not_found, raise_if_refused, suggestion
from rollcage.errors import RollcageError
from rollcage.kube.client import Kube
from rollcage.results.remote import RemoteStore
from rollcage.results.rows import rows_of
from rollcage.results.store import Store

_PATIENCE_SECONDS = 20
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


class StoreSource:
    """The store alone, with the user's own credentials for it."""

    owner: Json | None = None
    kube: Kube | None = None

    def __init__(self, url: str, namespace: str) -> None:
        self._store, self._namespace = Store(url), namespace

    async def rows(self, name: str) -> list[Json]:
        if not _NAME.fullmatch(bare(name)):
            raise not_found(name, self._namespace)
        found = self._store.records(self._namespace, bare(name))
        if not (records := [record async for record in found]):
            raise not_found(name, self._namespace)
        return sorted(records, key=_position)

    async def save(self, key: str, into: IO[bytes]) -> bool:
        try:
            async for chunk in self._store.chunks(self._namespace, key):
                into.write(chunk)
        except FileNotFoundError:
            return False
        into.seek(0)
        return True


class ClusterSource:
    def __init__(self, kube: Kube, session: aiohttp.ClientSession) -> None:
        self.kube, self._session = kube, session
        # The batch or episode that `rows` last found in the cluster.
        self.owner: Json | None = None

    async def rows(self, name: str) -> list[Json]:
        self.owner = await find(self.kube, name)
        if self.owner is None:
            if _NAME.fullmatch(bare(name)) and (records := await self._stored(bare(name))):
                return sorted(records, key=_position)
            raise not_found(name, self.kube.namespace, await suggestion(self.kube, name))
        raise_if_refused(self.owner)
        rows = await rows_of(self.kube, self.owner)
        status = self.owner["status"]
        if "finishedAt" in status and len(rows) < status["episodes"]:  # some were deleted
            with contextlib.suppress(RollcageError):
                uid, present = self.owner["metadata"]["uid"], {row["episode"] for row in rows}
                stored = (r for r in await self._stored(bare(name)) if r["folder"].endswith(uid))
                rows += [record for record in stored if record["episode"] not in present]
        return sorted(rows, key=_position)

    async def save(self, key: str, into: IO[bytes]) -> bool:
        return await (await self._store()).save(key, into)

    async def _stored(self, name: str) -> list[Json]:
        try:
            return await (await self._store()).records(name)
        except NothingHasRun:
            return []

    async def _store(self) -> RemoteStore:
        access = await read_access(self.kube)
        gateway = access.gateway(self.kube, self._session, _PATIENCE_SECONDS)
        return RemoteStore(gateway, self.kube.namespace, access.read_token)


Source = StoreSource | ClusterSource


@contextlib.asynccontextmanager
async def opened(target: Target, store_url: str | None) -> AsyncIterator[Source]:
    if store_url:
        yield StoreSource(store_url, target.namespace or "default")
    else:
        async with target.connect() as kube, new_session() as session:
            yield ClusterSource(kube, session)


def _position(row: Json) -> int:
    return int(row["index"] or 0)
