"""What an episode hands in to be scored elsewhere. Once it is in the store, its pod can go."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from rollcage.agent_client import archives
from rollcage.clock import monotonic
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.controllers.stages.progress import Progress
from rollcage.errors import RollcageError
from rollcage.rules import store_keys
from rollcage.views.resources import Episode

_RETRY_SECONDS = 2
_READ_SECONDS = 300


@dataclass(frozen=True)
class Submission:
    """The current attempt's: a request for a verifier, or the changes for a fresh grader."""

    namespaces: Namespaces
    episode: Episode
    progress: Progress
    wake: Callable[[], None]

    async def content(self) -> IO[bytes] | None:
        """From the store, if another process took it from the pod."""
        give_up_at = monotonic() + _READ_SECONDS
        while self.progress.submission is None and monotonic() < give_up_at:
            try:
                store = await self.namespaces.store(self.episode.namespace)
                if not await store.save(self._key, stored := archives.spool()):
                    break
                self.progress.submission, self.progress.submission_stored = stored, True
            except RollcageError:
                await asyncio.sleep(_RETRY_SECONDS)
        return self.progress.submission

    @property
    def _key(self) -> str:
        return store_keys.submission(self.episode, self.episode.restarts)

    async def store(self, after_seconds: float = 0) -> None:
        await asyncio.sleep(after_seconds)
        while self.progress.submission and not self.progress.submission_stored:
            try:
                store = await self.namespaces.store(self.episode.namespace)
                await store.put(self._key, self.progress.submission)
                self.progress.submission_stored = True
                self.wake()
            except RollcageError:
                await asyncio.sleep(_RETRY_SECONDS)
