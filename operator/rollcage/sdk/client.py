"""The client: sandboxes on demand, whole steps, and steps kept ready ahead of the trainer."""

import asyncio
import contextlib
import json
import logging
import secrets
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from pathlib import Path
from typing import Self, Unpack

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchSpec
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.verdicts import Reason
from rollcage.errors import InvalidSpec, RollcageError, Unreachable
from rollcage.kube import kinds
from rollcage.kube.credentials import Credentials
from rollcage.results import task_lists
from rollcage.rules.check.trials import DEFAULT_REPEATS, TrialBatch
from rollcage.sdk._internal import specs
from rollcage.sdk._internal.connection import Connection, Options
from rollcage.sdk._internal.opening import Closing, Opening
from rollcage.sdk.builds import Builds, has_builds
from rollcage.sdk.errors import SandboxLost
from rollcage.sdk.options import BatchOptions, EpisodeOptions, StreamOptions, Task
from rollcage.sdk.sandbox.attempt import Attempt, is_up, last_attempt, loss_of, verdict_as_loss
from rollcage.sdk.sandbox.sandbox import HANDLE_VERSION, AsyncSandbox
from rollcage.sdk.training.check import CheckReport, check
from rollcage.sdk.training.rollout import AsyncPolicy
from rollcage.sdk.training.run import AsyncRun
from rollcage.sdk.training.step import AsyncStep, OnError
from rollcage.sdk.training.steps import Backlog, steps
from rollcage.sdk.training.stream import AsyncStream, Tasks
from rollcage.sdk.verifier import AsyncVerifier
from rollcage.views.resources import Batch, Episode

logger = logging.getLogger(__name__)

# Leaves room in a batch's name for its trial's.
_CHECK_NAME_CHARACTERS = 32


class AsyncClient(Options, Closing):
    """Starts sandboxes and batches in one namespace. Use it with `async with`.

    It logs in with a kubeconfig, or with its pod's service account. What it started is cancelled
    when it closes, or `lease_seconds` after its process dies. A call retries for
    `patience_seconds` while nothing answers it.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._known_builds: Builds | None = None
        self._runs: dict[str, AsyncRun] = {}

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def close(self) -> None:
        """Cancels whatever this client started and has not finished, unless it is detached."""
        if self._connection and not self._connection.is_closed:
            try:
                await asyncio.gather(*(run.close() for run in self._runs.values()))
            finally:
                await self._connection.close()

    def sandbox(self, **spec: Unpack[EpisodeOptions]) -> Opening[AsyncSandbox]:
        """Starts a sandbox, and waits until it is set up. The keywords are an EpisodeSandbox's.

        A `detached` one outlives this client, until its budget is spent.
        """
        name, detached = spec.pop("name", None), spec.pop("detached", False)
        wanted = specs.episode_spec(spec)

        async def start() -> AsyncSandbox:
            connection = await self._connect()
            given = name or f"sandbox-{secrets.token_hex(5)}"
            built = await (await self._builds()).resolve(wanted.to_json())
            episode = await connection.create(kinds.EPISODE, given, built, detached)
            connection.episodes.put(episode)
            try:
                return await wait_until_running(connection, episode)
            except (asyncio.CancelledError, Unreachable):
                connection.spawn(connection.cancel(episode, "its trainer stopped waiting for it"))
                raise

        return Opening(start())

    def attach(self, handle: str, *, adopt: bool = False) -> Opening[AsyncSandbox]:
        """Opens the sandbox of a `handle`, or an episode's current one by the episode's name.

        With `adopt`, it now ends with this client, and no longer with the one that started it.
        """

        async def attach() -> AsyncSandbox:
            connection = await self._connect()
            wanted = _read_handle(handle, connection.namespace)
            episode = await connection.get(kinds.EPISODE, wanted["name"])
            if episode is None or wanted.get("uid") not in (None, episode["metadata"]["uid"]):
                message = f"there is no episode {wanted['name']} in {connection.namespace}"
                raise SandboxLost(None, "NotFound", message)
            if "nonce" in wanted and (loss := loss_of(episode, wanted["nonce"])):
                raise loss
            if "nonce" not in wanted and await _is_held(connection, Episode(episode)):
                raise InvalidSpec(f"{wanted['name']} is held. Set its batch's `hold` to false.")
            await connection.follow(episode)
            connection.episodes.put(episode)
            if adopt:
                await connection.adopt(episode)
            if "nonce" in wanted or is_up(episode):
                return await AsyncSandbox.of(Attempt(connection, episode))
            return await wait_until_running(connection, episode)

        return Opening(attach())

    def batch(
        self,
        tasks: Iterable[Task],
        *,
        name: str | None = None,
        detached: bool = False,
        hold: bool = False,
        **spec: Unpack[BatchOptions],
    ) -> Opening[AsyncStep]:
        """Starts a training step. The keywords are a RolloutBatch's fields, and its template's.

        With `hold`, the sandboxes are set up, and their budgets do not start until `step.run`.
        """
        wanted = specs.batch_spec(tasks, {**spec, "hold": hold})
        number = "" if wanted.step is None else f"{wanted.step}-"
        return self._open(wanted, name or f"step-{number}{secrets.token_hex(4)}", detached)

    async def check(
        self,
        tasks: Iterable[Task],
        *,
        name: str | None = None,
        repeats: int = DEFAULT_REPEATS,
        labels: Mapping[str, str] | None = None,
        note: Callable[[str], None] = logger.info,
        **spec: Unpack[BatchOptions],
    ) -> CheckReport:
        """Runs each task with no policy, `repeats` times with its `solution`, and with cheats.

        `spec` is as for `batch`. The batches get `labels`, such as Kueue's, and belong to no run.
        `note` is told of progress.
        """
        fields: Json = dict(spec)
        if fields.pop("detached", False):
            raise InvalidSpec("detached: a check ends with its client")
        prefix = (name or "check")[:_CHECK_NAME_CHARACTERS].rstrip("-.")

        def start(batch: TrialBatch) -> Opening[AsyncStep]:
            given = f"{prefix}-{batch.policy}-{secrets.token_hex(4)}"
            return self._open(batch.spec, given, False, {"labels": dict(labels or {})})

        return await check(start, specs.batch_spec(tasks, fields), repeats, note)

    async def steps(
        self,
        batches: Iterable[Iterable[Task]],
        *,
        prefetch: int = 1,
        carry: bool = False,
        max_carries: int = 8,
        **spec: Unpack[BatchOptions],
    ) -> AsyncGenerator[AsyncStep, None]:
        """Yields a step for each list of tasks, while the next `prefetch` are set up and held.

        Their `step` counts up from the one given, or from 0. With `carry`, a step's `unfinished`
        tasks lead the next one that has not been set up yet. It raises after a step that the
        spend limit of its run or stage has stopped.
        """
        if prefetch < 0:
            raise InvalidSpec(f"prefetch: {prefetch} is less than 0")
        if own := sorted(spec.keys() & {"name", "hold", "detached"}):
            raise InvalidSpec(f"{own[0]}: `steps` sets this itself")
        backlog = Backlog(max_carries if carry else 0)
        each = steps(await self._connect(), self.batch, batches, prefetch, backlog, dict(spec))
        async with contextlib.aclosing(each):
            async for step in each:
                yield step

    def stream(
        self,
        tasks: Tasks,
        policy: AsyncPolicy | None = None,
        *,
        in_flight: int,
        max_waiting: int | None = None,
        on_error: OnError = "raise",
        **spec: Unpack[StreamOptions],
    ) -> AsyncStream:
        """Keeps `in_flight` episodes going, and yields groups as they finish.

        Nothing starts while `max_waiting` groups wait for the trainer: by default, as many as fit
        in flight.
        """
        run = self.run(name) if (name := spec.get("run")) else None
        limits: Json = {"in_flight": in_flight, "max_waiting": max_waiting, "on_error": on_error}
        return AsyncStream(self.batch, run, tasks, policy, spec=dict(spec), **limits)

    def verifier(self, name: str) -> AsyncVerifier:
        """Scores texts on the GPUVerifierPool of this name."""
        return AsyncVerifier(self._connect, name)

    def run(self, name: str) -> AsyncRun:
        """The log and the advice of the batches whose `run` is this name."""
        run = AsyncRun(self._connect, name)
        return self._runs.setdefault(run.name, run)

    def _open(
        self, spec: BatchSpec, name: str, detached: bool, metadata: Json | None = None
    ) -> Opening[AsyncStep]:
        wanted = spec.to_json()
        fitted, task_list = task_lists.fit(wanted)
        specs.check_size(fitted)

        async def start() -> AsyncStep:
            nonlocal fitted, task_list
            connection = await self._connect()
            if has_builds(wanted):
                fitted, task_list = task_lists.fit(await (await self._builds()).resolve(wanted))
            batch = await connection.create(kinds.BATCH, name, fitted, detached, metadata)
            if task_list:
                await task_lists.upload(connection.kube, task_list, self.gateway_url)
            return AsyncStep(connection, batch, spec, self.run(spec.run) if spec.run else None)

        return Opening(start())

    async def _builds(self) -> Builds:
        connection = await self._connect()
        self._known_builds = self._known_builds or Builds(connection)
        return self._known_builds

    async def _connect(self) -> Connection:
        async with self._connecting:
            if self._connection is None:
                path = Path(self.kubeconfig) if self.kubeconfig else None
                self._connection = Connection(self, await Credentials.load(path, self.context))
        if self._connection.is_closed:
            raise RollcageError("The client is closed.")
        return self._connection


async def wait_until_running(connection: Connection, episode: Json) -> AsyncSandbox:
    def has_begun(current: Json) -> bool:
        return "startedAt" in last_attempt(current)

    def has_begun_or_cannot_pull(current: Json) -> bool:
        return has_begun(current) or current["status"].get("reason") == Reason.IMAGE_PULL

    name = episode["metadata"]["name"]
    # By then a running operator has written a status, even if the episode still waits.
    seconds = episode["spec"]["startTimeoutSeconds"] + connection.options.patience_seconds
    try:
        async with asyncio.timeout(seconds):
            episode = await connection.episode_when(episode, lambda e: "attempts" in e["status"])
    except TimeoutError:
        raise Unreachable(f"No operator has taken up {name}. Try `rollcage doctor`.") from None
    episode = await connection.episode_when(episode, has_begun_or_cannot_pull)
    if (status := episode["status"]).get("reason") == Reason.IMAGE_PULL and "outcome" not in status:
        logger.warning("%s waits for its image, which is tried again: %r", name, status["message"])
    episode = await connection.episode_when(episode, has_begun)
    if not has_begun(episode):
        raise verdict_as_loss(episode)
    return await AsyncSandbox.of(Attempt(connection, episode))


async def _is_held(connection: Connection, episode: Episode) -> bool:
    """It stays Ready for a moment after its release, so its batch is asked."""
    is_waiting = episode.phase in (EpisodePhase.PENDING, EpisodePhase.READY)
    if not is_waiting or not (name := episode.batch_key[1]):
        return False
    batch = await connection.get(kinds.BATCH, name)
    return bool(batch and Batch(batch).is_held)


def _read_handle(handle: str, namespace: str) -> Json:
    if not handle.lstrip().startswith("{"):
        return {"name": handle}
    try:
        fields: Json = json.loads(handle)
        version, own = fields["version"], fields["namespace"]
        wanted = {name: str(fields[name]) for name in ("name", "uid", "nonce")}
    except (ValueError, KeyError):
        raise InvalidSpec("handle: not what `sandbox.handle` gives") from None
    if version != HANDLE_VERSION:
        raise InvalidSpec(f"handle: version {version} needs a newer Rollcage")
    if own != namespace:
        raise InvalidSpec(f"handle: it is for the namespace {own}, and this client for {namespace}")
    return wanted
