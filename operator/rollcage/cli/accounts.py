"""What a batch cut and what it cost, for the end of `run` and of `results`."""

import math
from collections.abc import Iterator
from statistics import fmean

from rollcage.api.base import Json
from rollcage.api.usage import Amounts, Part, Usage
from rollcage.rules.batch.groups import cut_report

_SHOWN_TASKS = 32
_SHOWN_DURATIONS = 8


def lines(status: Json, rows: list[Json]) -> list[str]:
    usage = _usage(Usage.from_stored(status["usage"])) if "usage" in status else ()
    return [*usage, *_cuts(status, rows)]


def _usage(usage: Usage) -> Iterator[str]:
    total = usage.total
    held = {"pod": total.pod_seconds, "CPU": total.cpu_seconds, "GPU": total.gpu_seconds}
    if used := [
        f"{_figure(seconds / 3600)} {name} hours" for name, seconds in held.items() if seconds
    ]:
        yield f"Used:        {', '.join(used)}"
    if total.cost is not None:
        line = f"Cost:        {_figure(total.cost)} {usage.currency}"
        if total.cost:
            useful = usage.parts.get(Part.USEFUL, Amounts()).cost or 0
            line += f", {useful / total.cost:.0%} of it useful"
        if usage.unpriced_seconds:
            line += f". {usage.unpriced_seconds:,.0f} s of pods have no price"
        yield line


def _figure(amount: float) -> str:
    """Two decimals, or two digits of a small amount."""
    decimals = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def _cuts(status: Json, rows: list[Json]) -> Iterator[str]:
    if not (cuts := cut_report(rows)):
        return
    why = f", as {status['cut']}" if "cut" in status else ""
    yield f"Cut:         {sum(len(cut.cut_seconds) for cut in cuts)} stragglers{why}"
    for cut in cuts[:_SHOWN_TASKS]:
        ran = sorted(filter(None, cut.cut_seconds), reverse=True)
        shown = ", ".join(f"{seconds:.1f} s" for seconds in ran[:_SHOWN_DURATIONS])
        shown += " or less" * (len(ran) > _SHOWN_DURATIONS)
        parts = [f"{len(ran)} cut after {shown}"] if ran else []
        if waiting := len(cut.cut_seconds) - len(ran):
            parts.append(f"{waiting} cut before starting")
        kept = cut.kept_seconds
        parts.append(
            f"{len(kept)} kept, with a mean of {fmean(kept):.1f} s" if kept else "none kept"
        )
        yield f"  {cut.task}: {'; '.join(parts)}"
    if len(cuts) > _SHOWN_TASKS:
        yield f"  ... and {len(cuts) - _SHOWN_TASKS} more tasks"
