"""Progress and tables. Users' text is never taken as markup or as terminal codes."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase
from rollcage.api.verdicts import Outcome
from rollcage.cli import accounts
from rollcage.rules.episode import endings

_PLAIN_PROGRESS_EVERY_SECONDS = 5
_NO_OPERATOR_SECONDS = 20
_SHOWN_TASKS = 32
_SHOWN_CAUSES = 10
_FREE_TEXT = ("TASK", "REWARDS", "NOTES")
_SHOWN_MESSAGE_CHARACTERS = 200
_PIPE_WIDTH = 500
# rich takes about a millisecond to lay out a row.
_MAX_FOLDED_ROWS = 1000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Left to the command line's one way of ending on a closed pipe."""
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    found = _Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not found.is_terminal:
        found.width = _PIPE_WIDTH
    return found


def plain(text: object, style: str = "") -> Text:
    return Text(_printable(text), style)


def _printable(text: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    console(stderr=True).print(plain(text), soft_wrap=True)


def table(*headings: str) -> Table:
    """On a narrow terminal only free text is folded, and nothing is cut off."""
    columns = (
        Column(heading, overflow="fold", no_wrap=heading not in _FREE_TEXT) for heading in headings
    )
    if not console().is_terminal:
        return Table(*columns, box=None, pad_edge=False, padding=(0, 2, 0, 0))
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a pipe, a line of headings and then a line for each row, however long."""
    texts = [[_printable(cell) for cell in row] for row in rows]
    if console().is_terminal and len(texts) <= _MAX_FOLDED_ROWS:
        shown = table(*headings)
        for cells in texts:
            shown.add_row(*map(Text, cells))
        console().print(shown)
        return
    widths = [max(map(cell_len, column)) + 2 for column in zip(headings, *texts, strict=True)]
    for line in (headings, *texts):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        print("".join(padded).rstrip())


def number(reward: float | None) -> str:
    return "-" if reward is None else f"{reward:.4g}"


@contextlib.contextmanager
def progress() -> Iterator[Callable[[Json, list[Json]], None]]:
    """A live bar on a terminal, and otherwise a line now and then."""
    terminal, began = console(stderr=True), time.monotonic()
    last_line, last_time = "", 0.0

    def update(owner: Json, rows: list[Json]) -> None:
        nonlocal last_line, last_time
        # A batch's size is known once the operator has read its tasks.
        total = owner["status"].get("episodes", 1) or None
        listed = sum(row["outcome"] is not None for row in rows)
        finished = max(listed, owner["status"].get("finished", 0))
        seconds = time.monotonic() - began
        line = f"{finished}/{total or '?'} finished{_unfinished(owner, rows, seconds)}"
        if terminal.is_terminal:
            bar = ProgressBar(total, finished, width=40)
            live.update(Group(bar, Text(), plain(f"{seconds:3.0f} s  {line}")), refresh=True)
        elif line != last_line and time.monotonic() - last_time >= _PLAIN_PROGRESS_EVERY_SECONDS:
            say(line)
            last_line, last_time = line, time.monotonic()

    with Live(console=terminal, transient=True, auto_refresh=False) as live:
        yield update


def _unfinished(owner: Json, rows: list[Json], seconds: float) -> str:
    if not rows and seconds > _NO_OPERATOR_SECONDS:
        messages = (condition["message"] for condition in owner["status"].get("conditions", []))
        return ", " + (next(messages, "") or "no operator has taken it up; try `rollcage doctor`")
    states = Counter(row["reason"] or row["phase"] for row in rows if row["outcome"] is None)
    preempted = sum(row["preemptions"] for row in rows)
    counts = [*sorted(states.items()), *([("preempted", preempted)] if preempted else [])]
    waits = (row["message"] for row in rows if row["outcome"] is None and row["message"])
    why = f" ({wait[:_SHOWN_MESSAGE_CHARACTERS]})" if (wait := next(waits, None)) else ""
    if owner["status"].get("phase") == BatchPhase.HELD:
        why += f"; held until `rollcage release {owner['metadata']['name']}`"
    return "".join(f", {count} {state}" for state, count in counts) + why


def show_episodes(rows: list[Json]) -> None:
    show_table(
        ("TASK", "ROLLOUT", "OUTCOME", "REASON", "REWARD", "TRAINABLE", "RESTARTS"),
        (
            (
                row["task"],
                row["rollout"],
                row["outcome"] or f"({row['phase']})",
                row["reason"] or "-",
                number(row["reward"]),
                "yes" if row["trainable"] else "no",
                row["restarts"],
            )
            for row in rows
        ),
    )


def summary(owner: Json, rows: list[Json]) -> Group:
    groups: dict[str, list[Json]] = {}
    for row in rows:
        groups.setdefault(row["task"], []).append(row)
    shown = table("TASK", "REWARDS", "MEAN", "NOTES")
    for task, group in list(groups.items())[:_SHOWN_TASKS]:
        rewards = [row["reward"] for row in group if row["reward"] is not None]
        notes = Counter(note for row in group for note in _notes(row))
        shown.add_row(
            plain(task),
            Text(" ").join(_reward(row["reward"]) for row in group),
            number(sum(rewards) / len(rewards) if rewards else None),
            plain("; ".join(f"{count} {note}" for note, count in notes.items()), "yellow"),
        )
    lines = [f"... and {len(groups) - _SHOWN_TASKS} more tasks"] * (len(groups) > _SHOWN_TASKS)
    lines += ["", *_totals(owner["status"])] if "episodes" in owner["status"] else []
    causes = Counter(f"{row['outcome']}: {row['message']}" for row in rows if row["message"])
    lines += [f"  {count} x {cause}" for cause, count in causes.most_common(_SHOWN_CAUSES)]
    lines += accounts.lines(owner["status"], rows)
    return Group(shown, *map(plain, [*lines, *_if_all_zero(rows)]))


def _if_all_zero(rows: list[Json]) -> Iterator[str]:
    """A grader that is itself broken looks like this."""
    graded = [row for row in rows if row["outcome"] == Outcome.COMPLETED]
    if graded and all(row["reward"] == 0 for row in graded):
        printed = endings.last_line(graded[0]["attempts"][-1].get("rewardOutput", ""))
        yield f"Every graded episode scored 0. The first grader printed: {printed or 'nothing'}"


def _reward(reward: float | None) -> Text:
    return Text(number(reward), "dim" if reward is None else "green" if reward > 0 else "red")


def _notes(row: Json) -> Iterator[str]:
    if row["outcome"] != Outcome.COMPLETED:
        verdict = "/".join(filter(None, (row["outcome"], row["reason"])))
        yield verdict if row["trainable"] else f"{verdict}, left out"
    if row["restarts"] and row["outcome"] != Outcome.DISRUPTED:
        then = " and scored" if row["trainable"] else ""
        yield f"{row['attempts'][0]['reason']}, restarted{then}"


def _totals(status: Json) -> list[str]:
    outcomes = ", ".join(f"{count} {name}" for name, count in status.get("outcomes", {}).items())
    return [
        f"Mean reward: {number(status.get('meanReward'))}, over {status['rewarded']} episodes",
        f"Trainable:   {status['trainable']} of {status['episodes']}",
        f"Preemptions: {status['preemptions']}, restarts: {status['restarts']}",
        f"Outcomes:    {outcomes}",
    ]
