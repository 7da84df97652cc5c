"""What this process holds in memory for one attempt: its clock, and the stage that is running."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine

from rollcage.agent_client.link import Refused
from rollcage.api.agent import POLICY, REWARD, SETUP
from rollcage.api.resources.episode import EpisodeStatus
from rollcage.clock import monotonic
from rollcage.controllers.stages.in_sandbox import Stages
from rollcage.controllers.stages.progress import Progress
from rollcage.errors import Unreachable
from rollcage.rules.endings import Ending
from rollcage.rules.episode.commands import StageResult
from rollcage.rules.episode.state_machine import Step
from rollcage.rules.pods.starting import Wait
from rollcage.views.others import Lease
from rollcage.views.resources import Episode

_COMMANDS = {Step.PREPARE: SETUP, Step.RUN_POLICY: POLICY, Step.SCORE: REWARD}
# The pod is being taken away, and its restart should not wait on it.
_LAST_OUTPUT_SECONDS = 0.5


class LiveAttempt:
    """It need not survive: a new leader begins the stage again, and attaches to its command."""

    def __init__(self, episode: Episode) -> None:
        """Raises ValidationError if the episode's spec cannot be read."""
        self.identity, self.spec = (episode.uid, episode.pod_number), episode.read_spec()
        self.progress = Progress()
        self.stages: Stages | None = None
        self.refusal: Wait | Ending | None = None
        self.refusals = 0
        # A status that has been decided, and is not worth a write unless it lasts.
        self.unstored: EpisodeStatus | None = None
        self.pod_uid: str | None = None
        self.node_check: asyncio.Task[None] | None = None
        self._lease_versions: set[str] = set()
        self._watched_since: float | None = None
        self._running: tuple[Step, asyncio.Task[StageResult]] | None = None

    def bind(self, pod_uid: str) -> None:
        """Until its UID is stored, a pod can give way to another. Work done in it is then void."""
        if self.pod_uid not in (None, pod_uid):
            self.stop()
            self.progress, self.stages = Progress(), None
        self.pod_uid = pod_uid

    def waited(self, is_starting: bool) -> float:
        """Seconds since this process first saw the pod free to start, less those for sharing."""
        if not is_starting:
            self._watched_since = None
            return 0
        if self._watched_since is None:
            self._watched_since = monotonic()
        return max(monotonic() - self._watched_since - self.progress.sharing.seconds, 0)

    def has_heard_from(self, lease: Lease) -> bool:
        """Since the first call. After two renewals, anything else that it had to say has come."""
        self._lease_versions.add(lease.version)
        return len(self._lease_versions) > 2

    def is_at(self, step: Step) -> bool:
        return self._running is not None and self._running[0] is step

    def begin(
        self, step: Step, stage: Coroutine[None, None, StageResult], on_end: Callable[[], None]
    ) -> None:
        self.stop()
        self.progress.output = b""
        self._running = step, asyncio.create_task(stage)
        self._running[1].add_done_callback(lambda _: on_end())

    def result_of(self, step: Step) -> StageResult | None:
        """A stage that raised is forgotten, so that the next reconcile begins it again."""
        if self._running is None or not self.is_at(step) or not (task := self._running[1]).done():
            return None
        if task.exception():
            self._running = None
        return task.result()

    async def fetch_last_output(self) -> None:
        if self.stages and self._running:
            agent = self.stages.agent.with_patience(0)  # one try: it may be dead
            with contextlib.suppress(TimeoutError, Refused, Unreachable):
                async with asyncio.timeout(_LAST_OUTPUT_SECONDS):
                    if report := await agent.report(_COMMANDS[self._running[0]]):
                        self.progress.output = report.output

    def stop(self) -> None:
        if self.node_check:
            self.node_check.cancel()
            self.node_check = None
        if self._running:
            self._running[1].cancel()
            self._running = None
