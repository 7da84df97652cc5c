"""What commands, episodes and groups of episodes come to."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from rollcage.api.base import Json
from rollcage.api.verdicts import Outcome, Reason


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class ExecResult:
    """`exit_code` is None if the command was stopped: it `timed_out`, or was `cancelled`."""

    exit_code: int | None
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    # The middle of a stream is missing.
    truncated: bool = False
    cancelled: bool = False
    out_of_memory: bool = False
    seconds: float = 0


@dataclass(frozen=True)
class Result:
    """An episode's verdict. Train on it only if it is `trainable`."""

    episode: str
    task: str
    rollout: int
    outcome: str
    reason: str | None = None
    message: str | None = None
    reward: float | None = None
    trainable: bool = False
    seed: int = 0
    preemptions: int = 0
    restarts: int = 0
    attempts: list[Json] = field(default_factory=list, repr=False)
    # From the last run of the trainer's policy: what it returned, noted and raised.
    value: Any = field(default=None, repr=False)
    transcript: list[Any] = field(default_factory=list, repr=False)
    error: Exception | None = None
    # Every named reward, if the grader's file had several.
    rewards: dict[str, float] = field(default_factory=dict, repr=False)
    # {passed, total, notPassed}, if the grader ran tests.
    tests: Json | None = field(default=None, repr=False)

    @classmethod
    def of(cls, row: Json) -> Self:
        """A row with no verdict is that of an episode that was deleted."""
        known = {name: value for name, value in row.items() if name in cls.__dataclass_fields__}
        if row.get("outcome") is None:
            known |= {"outcome": Outcome.CANCELLED.value, "reason": Reason.REQUESTED.value}
            known |= {"message": "the episode was deleted"}
        return cls(**known)


@dataclass(frozen=True)
class Group:
    """A task's `rollouts_per_task` rollouts, in their order. With spares, the trainable ones."""

    task: str
    results: list[Result]
    # The other rollouts of a task that had spares. None of them is trainable.
    spares: list[Result] = field(default_factory=list, repr=False)
    step: int | None = None

    @classmethod
    def of(cls, task: str, rollouts: list[Result], size: int, step: int | None) -> Self:
        ranked = sorted(rollouts, key=lambda result: (not result.trainable, result.rollout))
        return cls(task, sorted(ranked[:size], key=lambda r: r.rollout), ranked[size:], step)

    @property
    def whole(self) -> bool:
        return all(self.trainable)

    @property
    def rewards(self) -> list[float | None]:
        return [result.reward for result in self.results]

    @property
    def trainable(self) -> list[bool]:
        return [result.trainable for result in self.results]
