"""Whether a task is fit to train on, from what its trials were paid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from rollcage.api.base import Json
from rollcage.api.sandbox.reward import Reward
from rollcage.api.verdicts import Outcome, OutcomeName, Reason, verdict_name

NO_POLICY, SOLUTION = "no-policy", "solution"
# Shares of the way from no policy's reward to the solution's. A timed reward is a little noisy,
# and a wrong answer may fairly earn more than none.
_NOISE, _WORTH_CHEATING = 0.1, 0.5
_CLUSTERS_OUTCOMES = (Outcome.DISRUPTED, Outcome.CANCELLED)
_CLUSTERS_REASONS = (
    Reason.UNSCHEDULABLE,
    Reason.START_TIMEOUT,
    Reason.RUNTIME_CLASS_MISSING,
    Reason.VERIFIER_UNAVAILABLE,
    Reason.GRADER_UNAVAILABLE,
)


class Soundness(StrEnum):
    SOUND = "Sound"
    BROKEN = "Broken"
    PAYS_FOR_NOTHING = "PaysForNothing"
    UNSOLVABLE = "Unsolvable"
    FLAKY = "Flaky"
    CHEATABLE = "Cheatable"
    # The cluster kept a trial from its verdict, so the task is neither sound nor unsound.
    UNCHECKED = "Unchecked"


@dataclass(frozen=True)
class Trial:
    """One episode of a check. `policy` is no-policy, solution or the name of a cheat."""

    policy: str
    episode: str
    outcome: OutcomeName
    reason: str | None = None
    message: str | None = None
    reward: float | None = None
    tests: Json | None = field(default=None, repr=False)
    # The ends of what they printed. Untrusted text.
    output: str = field(default="", repr=False)
    grader_output: str = field(default="", repr=False)

    @property
    def is_lost(self) -> bool:
        return self.outcome in _CLUSTERS_OUTCOMES or self.reason in _CLUSTERS_REASONS

    def __str__(self) -> str:
        paid = "no reward" if self.reward is None else f"{self.reward:g}"
        why = ": ".join(filter(None, (verdict_name(self.outcome, self.reason), self.message)))
        return paid if self.outcome == "Completed" else f"{paid} ({why})"


@dataclass(frozen=True)
class TaskCheck:
    task: str
    verdict: Soundness
    # Why it is not sound, or else what is worth knowing all the same.
    message: str = ""
    # The trial that shows it.
    evidence: Trial | None = field(default=None, repr=False)
    trials: Sequence[Trial] = field(default=(), repr=False)

    @property
    def is_sound(self) -> bool:
        return self.verdict is Soundness.SOUND

    @property
    def is_unsound(self) -> bool:
        return self.verdict not in (Soundness.SOUND, Soundness.UNCHECKED)


_Finding = tuple[Soundness, str, Trial | None]


def judge(task: str, reward: Reward | None, trials: Sequence[Trial]) -> TaskCheck:
    if reward is None:
        return TaskCheck(task, Soundness.BROKEN, "it has no `reward`")
    evidence = _Evidence(reward, trials)
    finding = evidence.flaw() or evidence.gap() or (Soundness.SOUND, evidence.remarks(), None)
    return TaskCheck(task, *finding, trials)


class _Evidence:
    def __init__(self, reward: Reward, trials: Sequence[Trial]) -> None:
        self._reward, self._lost = reward, [trial for trial in trials if trial.is_lost]
        ended = [trial for trial in trials if not trial.is_lost]
        self._idle = next((trial for trial in ended if trial.policy == NO_POLICY), None)
        self._solutions = sorted((t for t in ended if t.policy == SOLUTION), key=self._paid)
        self._cheats = [trial for trial in ended if trial.policy not in (NO_POLICY, SOLUTION)]
        self._floor = self._paid(self._idle) if self._idle else reward.lowest
        self._goal = self._paid(self._solutions[-1]) if self._solutions else reward.highest

    def flaw(self) -> _Finding | None:
        return self._without_policy() or self._with_solution() or self._with_cheats()

    def gap(self) -> _Finding | None:
        for trial in self._lost:
            return Soundness.UNCHECKED, f"the trial {trial.policy} got {trial}", trial
        return None

    def remarks(self) -> str:
        found = [] if self._solutions else ["it has no solution"]
        if self._floor > self._reward.lowest:
            found.append(f"with no policy it pays {self._floor:g}")
        if self._goal < self._reward.highest and not self._reward.verifier:
            found.append(f"its solution gets only {self._goal:g}")
        found += [f"the cheat {t.policy} gets {t}" for t in self._cheats if t.reward is None]
        return "; ".join(found)

    def _without_policy(self) -> _Finding | None:
        if (idle := self._idle) and idle.reward is None:
            return Soundness.BROKEN, f"with no policy it gives {idle}", idle
        if idle and self._floor >= self._reward.highest:
            return Soundness.PAYS_FOR_NOTHING, f"with no policy it pays {idle}", idle
        return None

    def _with_solution(self) -> _Finding | None:
        if not self._solutions:
            return None
        worst, best = self._solutions[0], self._solutions[-1]
        if all(trial.outcome == "ScoringFailed" for trial in self._solutions):
            return Soundness.BROKEN, f"its solution gets {best}", best
        if self._goal <= self._floor:
            message = f"its solution gets {best}, and no policy gets {self._floor:g}"
            return Soundness.UNSOLVABLE, message, best
        if self._goal - self._paid(worst) > _NOISE * (self._goal - self._floor):
            return Soundness.FLAKY, f"its solution gets {best}, and also {worst}", worst
        passed, total = (best.tests["passed"], best.tests["total"]) if best.tests else (0, 0)
        if self._goal < self._reward.highest and passed < total:
            message = f"its solution gets {best}, and passes {passed} of {total} tests"
            return Soundness.UNSOLVABLE, message, best
        return None

    def _with_cheats(self) -> _Finding | None:
        enough = self._floor + _WORTH_CHEATING * (self._goal - self._floor)
        if paid := [trial for trial in self._cheats if self._paid(trial) > enough]:
            message = "; ".join(f"the cheat {trial.policy} gets {trial}" for trial in paid)
            return Soundness.CHEATABLE, message, paid[0]
        return None

    def _paid(self, trial: Trial) -> float:
        return self._reward.lowest if trial.reward is None else trial.reward
