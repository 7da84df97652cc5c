"""A grader in the sandbox where it runs: checked before the policy starts, and run after it."""

import posixpath
import shlex
import tarfile
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from rollcage.agent_client import archives
from rollcage.agent_client.agent import Agent
from rollcage.api.agent import Baseline, CommandReport, CommandSpec, Grading
from rollcage.api.names import REWARD_FILE_VARIABLE
from rollcage.api.sandbox.commands import for_shell
from rollcage.api.sandbox.reward import Reward
from rollcage.api.verdicts import Reason
from rollcage.controllers.results import collect
from rollcage.controllers.runtime.namespaces import Contents
from rollcage.controllers.runtime.threads import Threads
from rollcage.rules.endings import CannotStart, Ending
from rollcage.rules.episode.commands import command_for
from rollcage.rules.grading import evidence, grader_needs, rewards

_RUNS_BY_ITSELF = (b"#!", b"\x7fELF")
# The most tests that a run may have take about 100 MiB.
_judging = Threads(2)


@dataclass(frozen=True)
class Grader:
    agent: Agent
    reward: Reward
    env: dict[str, str]
    files: Contents
    workdir: str

    async def take_baseline(self, had_setup: bool) -> None:
        """Raises CannotStart if the grader could never run."""
        fresh, survey = self.reward.fresh, self._survey
        baseline = Baseline(
            env=self.env,
            needs=survey.needs,
            programs=sorted(survey.programs),
            judges=survey.judges,
            scripts=sorted(survey.scripts),
            variable=REWARD_FILE_VARIABLE,
            had_setup=had_setup,
        )
        carried = (fresh.carry, fresh.exclude or []) if fresh else ([], [])
        if broken := survey.problem or await self.agent.take_baseline(baseline, *carried):
            raise CannotStart(Reason.BROKEN_GRADER, broken)

    def files_to_write(self) -> Contents:
        executed = self._survey.executed
        return {
            path: (content, mode | 0o500)
            if content.startswith(_RUNS_BY_ITSELF) or self._absolute(path) in executed
            else (content, mode)
            for path, (content, mode) in self.files.items()
        }

    def command(self, stall_seconds: float) -> CommandSpec:
        reward, argv = self.reward, self.reward.command or []
        own = self._contents().get(self._absolute(argv[0])) if "/" in argv[0] else None
        if own is not None and not own.startswith(_RUNS_BY_ITSELF):
            argv = for_shell(shlex.join(argv))  # a shell runs a script that has no #! line
        return command_for(argv, self.env, reward.command_seconds).replace(
            stall_seconds=stall_seconds or None,
            user=reward.user,
            kill_all_after=True,
            result_variable=REWARD_FILE_VARIABLE if self._writes_reward() else None,
            grading=Grading(files=list(self.files), result_path=reward.file, report=reward.report),
        )

    async def judge(self, report: CommandReport) -> Ending:
        """What it reads waits on disk for its turn, since a step's graders end together."""
        seen, reports, glob = archives.spool(), None, self.reward.report or ""
        if report.grading and report.grading.evidence and not report.timed_out:
            await self.agent.save_file(report.grading.evidence, seen, evidence.MAX_BYTES)
            reports = await collect.matching_files(self.agent, [glob]) if glob else None
        survey = self._survey

        def judge() -> Ending:
            witnessed = evidence.Evidence.parse(seen.read())
            junit = _junit_files(reports, glob) if reports else []
            graded = rewards.Graded(report, witnessed, junit, survey.runners, survey.tests_decide)
            return rewards.judge(self.reward, graded)

        # Thousands of tests would hold up every other episode.
        return await _judging.run(judge)

    def _writes_reward(self) -> bool:
        command = " ".join(self.reward.command or [])
        texts = [command, *(value for name, value in self.env.items() if f"${name}" in command)]
        return (
            self.reward.file is not None
            or any(REWARD_FILE_VARIABLE in text for text in texts)
            or any(REWARD_FILE_VARIABLE.encode() in each for each, _ in self.files.values())
        )

    @cached_property
    def _survey(self) -> grader_needs.Survey:
        command, fresh = self.reward.command or [], self.reward.fresh
        return grader_needs.survey(command, self._contents(), self.workdir, fresh)

    def _contents(self) -> dict[str, bytes]:
        return {self._absolute(path): content for path, (content, _) in self.files.items()}

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))


def _junit_files(archive: IO[bytes], glob: str) -> list[bytes]:
    archive.seek(0)
    with archive, tarfile.open(fileobj=archive) as tar:
        # A folder brings other files too.
        wanted = (m for m in tar if m.name.endswith((".xml", posixpath.basename(glob))))
        return [file.read() for m in wanted if m.isfile() and (file := tar.extractfile(m))]
