"""What an episode hands in to be scored elsewhere. Once it is in the store, its pod can go."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from rollcage.agent_client import archives
from rollcage.agent_client.agent import Agent
from rollcage.clock import monotonic
from rollcage.controllers.results.attempt_files import AttemptFiles
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.controllers.stages.progress import Progress
from rollcage.errors import RollcageError
from rollcage.rules import store_keys
from rollcage.views.resources import Episode

_RETRY_SECONDS = 2
_READ_SECONDS = 300


@dataclass(frozen=True)
class Submission:
    """The current attempt's: a request for a verifier, or the changes for a fresh grader.

    Thousands may wait for their graders, so they wait in the store and not in this process.
    """

    namespaces: Namespaces
    files: AttemptFiles
    episode: Episode
    progress: Progress
    wake: Callable[[], None]

    async def take(self, agent: Agent) -> None:
        """Raises Refused."""
        taken = await self.files.take_submission(self.episode, agent)
        self.progress.submission, self.progress.unstored_submission = taken.summary, taken.content

    async def content(self) -> IO[bytes] | None:
        """None if the store has lost it, or stays away."""
        if self.progress.unstored_submission:
            return self.progress.unstored_submission
        give_up_at = monotonic() + _READ_SECONDS
        while monotonic() < give_up_at:
            try:
                return await self._read_stored()
            except RollcageError:
                await asyncio.sleep(_RETRY_SECONDS)
        return None

    async def note_when_stored(self, after_seconds: float = 0) -> None:
        await asyncio.sleep(after_seconds)
        if await self.files.submission_is_stored(self.episode):
            self.progress.submission_stored, self.progress.unstored_submission = True, None
            self.wake()

    async def _read_stored(self) -> IO[bytes] | None:
        episode, found = self.episode, archives.spool()
        store = await self.namespaces.store(episode.namespace)
        if await store.save(store_keys.unredacted_submission(episode, episode.restarts), found):
            return found
        if not await store.save(store_keys.kept_submission(episode), found):
            return None
        if episode.is_scored_by_a_model:
            return found
        return await asyncio.to_thread(archives.decompress, found)
