"""Shows how far a running batch has come."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase
from rollcage.cli.display import console, plain, say

_PLAIN_PROGRESS_EVERY_SECONDS = 5
_NO_OPERATOR_SECONDS = 20
_SHOWN_MESSAGE_CHARACTERS = 200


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
