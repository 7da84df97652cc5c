"""A test's script: what commands print, what episodes earn, and which faults strike them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, TypedDict

from rollcage.testing.records import FakeCommand, FakeSandbox


class ScriptError(AssertionError):
    """The trainer did something that the script has no answer to, or a fault never happened."""


@dataclass(frozen=True)
class Reply:
    """What a command does: it prints, then takes `seconds` of real time, then ends."""

    stdout: str | bytes = b""
    stderr: str | bytes = b""
    exit_code: int = 0
    seconds: float = 0
    # It runs into its time-out, without the wait.
    timed_out: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.exit_code <= 255:
            raise ValueError(f"exit_code: {self.exit_code} is not from 0 to 255")


@dataclass(frozen=True)
class Grade:
    """What a grader does. The spec's `reward` then decides what that is worth."""

    # What it writes: a number, or named ones. With None, only its tests count.
    reward: float | Mapping[str, float] | None = None
    # Ids of tests. Those of `must_pass` pass unless they are in `failed`.
    passed: Sequence[str] = ()
    failed: Sequence[str] = ()
    output: str = ""
    seconds: float = 0
    timed_out: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.passed, str) or isinstance(self.failed, str):
            raise TypeError("passed and failed are lists of test ids")


Replies = str | bytes | Reply | Callable[[FakeCommand], str | bytes | Reply]
Rewards = float | Grade | Mapping[str, float | Grade] | Callable[[FakeSandbox], float | Grade]
# A text, or a conversation's messages.
Scorer = Callable[[str | list[dict[str, str]]], float]
# A number is that of a policy's command, from 1.
Moment = int | Literal["start", "finish"]
Kind = Literal["preempt", "crash", "out_of_memory", "exceed_budget", "fail_start", "fail_scoring"]


class Where(TypedDict, total=False):
    """Chooses sandboxes. What is omitted, or None, matches any."""

    task: str | None
    rollout: int | None
    attempt: int | None
    step: int | None


def check_where(where: Where) -> None:
    if unknown := sorted(where.keys() - Where.__annotations__.keys()):
        raise TypeError(f"{unknown[0]!r} is not one of {', '.join(Where.__annotations__)}")


def is_chosen(box: FakeSandbox, where: Where) -> bool:
    return all(value is None or getattr(box, name) == value for name, value in where.items())


@dataclass
class Fault:
    kind: Kind
    # None is when the episode is scored.
    at: Moment | None
    where: Where
    # (episode, attempt). A held sandbox is replaced within its attempt, and is struck only once.
    struck: set[tuple[str, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        check_where(self.where)
        is_command = isinstance(self.at, int) and self.at > 0
        if not (is_command or self.at in ("start", "finish", None)):
            raise ValueError(f"at: {self.at!r} is not 'start', 'finish' or a number from 1")
        if self.at == "start" and self.kind not in ("preempt", "fail_start"):
            raise ValueError("at: the policy has not begun at 'start'. Try fail_start.")

    def __str__(self) -> str:
        given = {**self.where, "at": self.at}.items()
        return f"{self.kind}({', '.join(f'{k}={v!r}' for k, v in given if v is not None)})"


@dataclass
class Script:
    """Where several rules match, the latest wins, so that a test can override its fixture's."""

    commands: list[tuple[str | re.Pattern[str], Replies]] = field(default_factory=list)
    other_commands: Replies | None = None
    setup: Replies = ""
    rewards: Rewards | None = None
    scorers: dict[str, Scorer] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def reply_to(self, command: FakeCommand) -> Reply:
        for match, replies in reversed(self.commands):
            if match == command.text if isinstance(match, str) else match.search(command.text):
                return _reply(replies, command)
        if self.other_commands is None:
            raise ScriptError(
                f"no reply is scripted for {command.text!r}, in {command.sandbox}. "
                "Add one with on_command or on_other_commands."
            )
        return _reply(self.other_commands, command)

    def reply_to_setup(self, command: FakeCommand) -> Reply:
        return _reply(self.setup, command)

    def reward_of(self, box: FakeSandbox) -> float | Grade:
        rewards = self.rewards
        if rewards is None or (isinstance(rewards, Mapping) and box.task not in rewards):
            raise ScriptError(f"no reward is scripted for {box}. Add one with set_reward.")
        if isinstance(rewards, Mapping):
            given = rewards[box.task]
        else:
            given = rewards(box) if callable(rewards) else rewards
        return given if isinstance(given, Grade) else as_number(given, f"the reward of {box}")

    def take_fault(self, box: FakeSandbox, at: Moment | None) -> Kind | None:
        for fault in reversed(self.faults):
            is_new = (box.episode, box.attempt) not in fault.struck
            if fault.at == at and is_new and is_chosen(box, fault.where):
                fault.struck.add((box.episode, box.attempt))
                return fault.kind
        return None


def as_number(value: object, what: str) -> float:
    if not isinstance(value, Real):
        raise ScriptError(f"{what} is {value!r}, not a number")
    return float(value)


def _reply(replies: Replies, command: FakeCommand) -> Reply:
    reply: object = replies(command) if callable(replies) else replies
    if isinstance(reply, str | bytes):
        return Reply(reply)
    if not isinstance(reply, Reply):
        raise ScriptError(f"the reply to {command.text!r} is {reply!r}, not text or a Reply")
    return reply
