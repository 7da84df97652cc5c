"""Follows a batch or an episode until it is complete."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from rollcage.api.base import Json
from rollcage.clock import monotonic
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.kube.client import Kube, Unavailable
from rollcage.results.rows import rows_of
from rollcage.views.fields import holds

_POLL_SECONDS = 0.5
# Listing a large batch is slow. Waiting this many times as long keeps the API server's load low.
_IDLE_RATIO = 10


def is_complete(obj: Json) -> bool:
    return holds(obj, "Complete")


async def follow(kube: Kube, obj: Json) -> AsyncIterator[tuple[Json, list[Json]]]:
    """Yields the object and its episodes' rows, the last time with every verdict in."""
    while True:
        began = monotonic()
        with contextlib.suppress(Unavailable):
            current = await kube.get(kinds.BY_NAME[obj["kind"]], *key_of(obj))
            if current is None or current["metadata"]["uid"] != obj["metadata"]["uid"]:
                raise RollcageError(
                    f"{obj['kind']} {key_of(obj)[1]} was deleted, by someone or by its TTL, "
                    "before its results were read."
                )
            yield current, await rows_of(kube, current)
            if is_complete(current):
                return
        await asyncio.sleep(min(max(_POLL_SECONDS, (monotonic() - began) * _IDLE_RATIO), 5))
