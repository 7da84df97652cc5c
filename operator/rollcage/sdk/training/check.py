"""Runs the trials of a check, and holds what they found."""

import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchSpec
from rollcage.clock import monotonic
from rollcage.concurrency import map_limited
from rollcage.errors import InvalidSpec
from rollcage.rules.check.soundness import TaskCheck, Trial
from rollcage.rules.check.trials import TrialBatch, Trials
from rollcage.sdk.outcomes import Result
from rollcage.sdk.training.step import AsyncStep

Start = Callable[[TrialBatch], Awaitable[AsyncStep]]

_NOTE_EVERY_SECONDS = 10
_JSON_LINES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class CheckReport:
    """What a check found. `tasks` has each task's verdict, and `sound` is ready for `batch`."""

    tasks: list[TaskCheck]
    sound: list[Json] = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether every task is sound."""
        return all(task.is_sound for task in self.tasks)

    def write_sound(self, file: str | os.PathLike[str]) -> None:
        """Writes the sound tasks as JSON Lines, for `read_tasks` and `rollcage run --tasks`."""
        sound_file(file).write_text("".join(json.dumps(task) + "\n" for task in self.sound))


def sound_file(file: str | os.PathLike[str]) -> Path:
    """Refuses a path from which the tasks could not be read back."""
    if (path := Path(file)).suffix.lower() not in _JSON_LINES:
        raise InvalidSpec(f"{path} would hold JSON Lines, so its name must end in .jsonl.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidSpec(f"{path} cannot be written: it needs a folder that you may write to.")
    return path


async def check(
    start: Start, spec: BatchSpec, repeats: int, note: Callable[[str], None]
) -> CheckReport:
    trials = Trials(spec, repeats)
    await _run_all(start, trials, trials.honest(), _Progress("Without cheats", note))
    await _run_all(start, trials, trials.cheating(), _Progress("With cheats", note))
    checks = trials.checks()
    sound = (task for task, found in zip(spec.tasks, checks, strict=True) if found.is_sound)
    return CheckReport(checks, [{"id": task.id} | task.to_json() for task in sound])


class _Progress:
    def __init__(self, label: str, note: Callable[[str], None]) -> None:
        self._label, self._note = label, note
        self._done, self._noted_at = 0, -float("inf")

    def add(self, episodes: int, total: int) -> None:
        self._done += episodes
        if self._done == total or monotonic() - self._noted_at >= _NOTE_EVERY_SECONDS:
            self._note(f"{self._label}: {self._done}/{total} finished")
            self._noted_at = monotonic()


async def _run_all(
    start: Start, trials: Trials, batches: list[TrialBatch], progress: _Progress
) -> None:
    if not batches:
        return
    sizes = [batch.spec.episodes for batch in batches]
    progress.add(0, total := sum(sizes))

    async def run(batch: TrialBatch) -> None:
        async with await start(batch) as step:
            async for group in step.run():
                for result in group.results:
                    trials.record(group.task, _trial(batch.policy, result))
                progress.add(len(group.results), total)

    # Batches run side by side only as far as they stay within the parallelism together.
    await map_limited(run, batches, max(trials.parallelism // max(sizes), 1))


def _trial(policy: str, result: Result) -> Trial:
    return Trial(
        policy=policy,
        episode=result.episode,
        outcome=result.outcome,
        reason=result.reason,
        message=result.message,
        reward=result.reward,
        tests=dict(result.tests) if result.tests else None,
        output=result.policy_output,
        grader_output=result.grader_output,
    )
