"""What `rollcage check` prints."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from pydantic.alias_generators import to_camel

from rollcage.api.base import Json
from rollcage.cli import display, output
from rollcage.rules.check.cheats import REMEDIES
from rollcage.rules.check.soundness import NO_POLICY, SOLUTION, Soundness, TaskCheck, Trial

_EXPLAINED_TASKS = 20
_SHOWN_LINES = 12


def show(checks: list[TaskCheck], form: str) -> None:
    if form != "table":
        output.show(list(map(_record, checks)), form)
        return
    headings = ("TASK", "VERDICT", "NO-POLICY", "SOLUTION", "CHEATS", "NOTES")
    display.show_table(headings, map(_cells, checks))
    faulty = [check for check in checks if not check.is_sound]
    lines = [line for check in faulty[:_EXPLAINED_TASKS] for line in _explanation(check)]
    if more := len(faulty[_EXPLAINED_TASKS:]):
        lines += ["", f"-o json has the output of the other {more} too."]
    counts = Counter(check.verdict for check in checks)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Soundness if counts[verdict])
    for line in (*lines, "", f"Tasks: {totals}"):
        display.console().print(display.plain(line), soft_wrap=True)


def _record(check: TaskCheck) -> Json:
    return {
        "task": check.task,
        "verdict": check.verdict.value,
        "message": check.message,
        "graderOutput": check.evidence.grader_output if check.evidence else None,
        "trials": [{to_camel(k): v for k, v in asdict(trial).items()} for trial in check.trials],
    }


def _cells(check: TaskCheck) -> tuple[str, ...]:
    def rewards(trials: Iterator[Trial]) -> str:
        return ",".join(display.number(trial.reward) for trial in trials) or "-"

    return (
        check.task,
        check.verdict,
        rewards(trial for trial in check.trials if trial.policy == NO_POLICY),
        rewards(trial for trial in check.trials if trial.policy == SOLUTION),
        rewards(trial for trial in check.trials if trial.policy not in (NO_POLICY, SOLUTION)),
        check.message,
    )


def _explanation(check: TaskCheck) -> Iterator[str]:
    if not (trial := check.evidence):
        return
    yield from ("", f"{check.task}: {check.verdict}, by the trial {trial.policy} ({trial.episode})")
    if trial.output.strip():
        yield from _quoted("Setup or the policy", trial.output)
    if trial.grader_output.strip():
        yield from _quoted("The grader", trial.grader_output)
    elif trial.reward is not None:
        yield "  The grader printed nothing."
    if check.verdict is Soundness.CHEATABLE:
        yield f"  {REMEDIES[trial.policy]}"


def _quoted(who: str, printed: str) -> Iterator[str]:
    yield f"  {who} printed:"
    yield from (f"    {line.expandtabs()}" for line in printed.strip().splitlines()[-_SHOWN_LINES:])
