"""What the operator does in a sandbox: prepare it, run the policy, and score it.

Each stage can be cut off anywhere and begun again by another operator: its command has a fixed
id, and its files are written only while that command has not started.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.agent import POLICY, REWARD, SETUP, CommandReport, CommandSpec
from rollcage.api.names import METADATA_FILE
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.api.sandbox.commands import SHELL
from rollcage.api.sandbox.files import DEFAULT_MODE
from rollcage.api.sandbox.network import Egress
from rollcage.api.sandbox.reward import Reward
from rollcage.api.verdicts import Reason
from rollcage.clock import WallClock, utc_now
from rollcage.concurrency import running
from rollcage.controllers.runtime.namespaces import Contents, Namespaces
from rollcage.controllers.stages.checkpoints import Checkpoints, RestoreIncomplete
from rollcage.controllers.stages.grader import Grader
from rollcage.controllers.stages.progress import Progress
from rollcage.controllers.stages.shared_setup import Sharer
from rollcage.errors import RollcageError
from rollcage.rules.endings import CannotStart, Ending, policy_failed, scoring_failed, start_failed
from rollcage.rules.episode.commands import (
    StageResult,
    command_for,
    judge_policy,
    judge_setup,
    policy_command,
    too_long,
)


@dataclass(frozen=True)
class Stages:
    """The three stages of one attempt, in its pod: `prepare`, `run_policy` and `score`."""

    agent: Agent
    namespace: str
    spec: EpisodeSpec
    env: dict[str, str]
    progress: Progress
    namespaces: Namespaces
    checkpoints: Checkpoints
    # Takes the destinations, and whether they are the last. Returns once they hold.
    change_egress: Callable[[list[Egress], bool], Awaitable[None]]
    # Has the episode reconciled, because its progress has changed.
    wake: Callable[[], None]
    now: WallClock = utc_now
    clock_slack_seconds: float = 0
    needs_gpu: bool = False
    # The values that its policy can read from Secrets.
    secrets: frozenset[bytes] = frozenset()
    # None if its setup may depend on more than its image, its files and its variables.
    sharer: Sharer | None = None

    async def prepare(self, seconds: float) -> StageResult:
        try:
            # With a policy's own files back, it could make a check fail, and so be masked.
            if not await self.checkpoints.has_begun_to_resume():
                if (result := await self._set_up(seconds)).ending:
                    return result
                await self._check_gpu()
                await self._take_baseline()
            if (network := self.spec.network) and network.may_change:
                is_last = not network.adjustable and network.for_grader == network.for_policy
                await self.change_egress(network.for_policy, is_last)
            resumed = await self.checkpoints.resume()
        except RestoreIncomplete as error:
            return StageResult(restore_failure=str(error))
        except CannotStart as refusal:
            return StageResult(refusal.ending)
        except Refused as error:
            return StageResult(start_failed(Reason.SETUP_FAILED, str(error)))
        self.progress.untouched = resumed is None or resumed.seconds is None
        return StageResult(resumed=resumed)

    async def _set_up(self, seconds: float) -> StageResult:
        spec = self.spec
        for argv in (spec.setup, spec.command, spec.reward and spec.reward.command):
            if problem := too_long(argv or None, self.env):
                raise CannotStart(Reason.INVALID_SPEC, problem)
        if self.secrets or spec.secret_env:
            await self.agent.keep_secret(self.secrets, spec.secret_env or ())
        has_begun = bool(spec.setup and await self.agent.report(SETUP))
        await self.checkpoints.fork(unpack=not has_begun)
        setup = command_for(spec.setup, self.env, seconds)
        if has_begun:
            return judge_setup(await self._run(SETUP, setup))
        files = await self.namespaces.contents(self.namespace, spec.files, spec.files_from)
        if spec.metadata is not None:
            files[METADATA_FILE] = json.dumps(spec.metadata).encode(), DEFAULT_MODE
        if not spec.setup:
            await self._write(files)
            return StageResult()

        async def run_own() -> CommandReport:
            await self._write(files)
            await self.agent.read_startup_files(self.env)
            return await self._run(SETUP, setup)

        return judge_setup(await (self.sharer.set_up(files, run_own) if self.sharer else run_own()))

    async def run_policy(self, earliest_start: datetime, spent: float) -> StageResult:
        spec, budget_began_at = self.spec, earliest_start - timedelta(seconds=spent)
        try:
            first = await self.agent.start(POLICY, policy_command(spec, self.env, spent))
            if first.start_error and self.progress.untouched:
                return StageResult(start_failed(Reason.SETUP_FAILED, first.start_error))
            self.progress.untouched, self.progress.policy_started = False, True
            self.wake()
            left = spec.budget_seconds - spent
            with running(self.checkpoints.keep_taking(budget_began_at), self._adjust_egress()):
                report = await self.agent.wait(POLICY, left, self._keep_output)
        except Refused as error:
            return StageResult(policy_failed(Reason.CRASHED, str(error)))
        seconds = (self.now() - budget_began_at).total_seconds() + self.clock_slack_seconds
        result = judge_policy(report, spec, seconds)
        if result.exit_code == 0:
            await self.checkpoints.take_at_end()
        return replace(result, actions=None if spec.command else report.actions)

    async def score(self, stall_seconds: float) -> StageResult:
        reward, network = self.spec.reward or Reward(), self.spec.network
        try:
            if network and (network.adjustable or network.for_grader != network.for_policy):
                await self.change_egress(network.for_grader, True)
        except CannotStart as refusal:
            return StageResult(scoring_failed(Reason.NOT_ISOLATED, str(refusal)))
        try:
            return StageResult(await self._grade(reward, stall_seconds))
        except CannotStart as refusal:
            return StageResult(scoring_failed(Reason.REWARD_FILES_MISSING, str(refusal)))
        except Refused as error:
            return StageResult(policy_failed(Reason.INVALID_SUBMISSION, str(error)))

    async def _adjust_egress(self) -> None:
        while self.spec.network and self.spec.network.adjustable:
            change, problem = await self.progress.egress_changes.get(), None
            try:
                await self.change_egress(change.egress, False)
            except (CannotStart, RollcageError) as error:
                problem = str(error)
            self.progress.egress_answer = change.number, problem
            self.wake()

    async def _check_gpu(self) -> None:
        """After setup, which for a pool's job is the health check that keeps a bad GPU out."""
        if self.needs_gpu and (problem := await self.agent.gpu_problem()):
            raise CannotStart(
                Reason.GPU_NOT_VISIBLE,
                f"the sandbox holds a GPU that it cannot use: {problem}. Use a RuntimeClass that "
                "passes GPUs through. gVisor does so only with nvproxy turned on.",
            )

    async def _take_baseline(self) -> None:
        """Once the policy has run, a mistake in the spec would be scored as its failure."""
        reward = self.spec.reward or Reward()
        if reward.fresh and reward.fresh.pool:  # that has another image, and gets whole files
            reward = Reward()
        self.progress.workdir = await self.agent.read_startup_files(self.env)
        grader = await self._grader(reward)
        programs = [name for name in (self.spec.command or [])[:1] if name != SHELL]
        writable = [*grader.files, *([reward.file] if reward.file else [])]
        if programs or writable:
            await self.agent.check(programs, writable, self.env)
        if reward.command:
            await grader.take_baseline(had_setup=bool(self.spec.setup))

    async def _grade(self, reward: Reward, stall_seconds: float) -> Ending:
        grader = await self._grader(reward)
        if not await self.agent.report(REWARD):
            sources = (source for source in reward.files_from or () if source.secret)
            if values := [grader.files[source.path][0] for source in sources]:
                with contextlib.suppress(Refused):  # no fault of the policy's, so not its verdict
                    await self.agent.keep_secret(values, private=True)
            await self._write(grader.files_to_write())
        return await grader.judge(await self._run(REWARD, grader.command(stall_seconds)))

    async def _grader(self, reward: Reward) -> Grader:
        files = await self.namespaces.contents(self.namespace, reward.files, reward.files_from)
        if self.progress.workdir is None:  # another leader prepared it
            with contextlib.suppress(Refused):
                self.progress.workdir = await self.agent.read_startup_files(self.env)
        return Grader(self.agent, reward, self.env, files, self.progress.workdir or "/")

    async def _write(self, files: Contents) -> None:
        for path, (content, mode) in files.items():
            await self.agent.write_file(path, content, mode)

    async def _run(self, command_id: str, command: CommandSpec) -> CommandReport:
        await self.agent.start(command_id, command)
        longest = command.timeout_seconds + (command.stall_seconds or 0)
        return await self.agent.wait(command_id, longest, self._keep_output)

    def _keep_output(self, output: bytes) -> None:
        self.progress.output = output
