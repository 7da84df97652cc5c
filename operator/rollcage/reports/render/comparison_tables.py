"""A comparison's figures in words, for the terminal and the page alike."""

from collections.abc import Callable
from functools import partial

from rollcage.api.base import Json
from rollcage.reports import comparison
from rollcage.reports.render.tables import Table, advice
from rollcage.reports.wording import listed, money, number, percent


def runs(compared: Json) -> Table:
    rows = [
        [
            report["run"],
            listed(comparison.seeds(report)),
            f"{len(report['steps']):,}",
            *(
                worded(comparison.finals(report)[name])
                for name, (_, worded) in _finals(report["currency"]).items()
            ),
            advice(report)[0][1],
        ]
        for report in compared["runs"]
    ]
    headings = [heading for heading, _ in _finals(None).values()]
    return Table("Runs", ["Run", "Seed", "Steps", *headings, "Advice"], rows)


def variants(compared: Json) -> Table:
    def spread(found: Json | None, worded: Callable[[float | None], str]) -> str:
        if found is None or found["standard_deviation"] is None:
            return worded(found["mean"] if found else None)
        return f"{worded(found['mean'])} ± {worded(found['standard_deviation'])}"

    finals = _finals(compared["currency"])
    rows = [
        [name, str(len(own["runs"])), *(spread(own[key], finals[key][1]) for key in finals)]
        for name, own in compared["variants"].items()
    ]
    headings = ["Variant", "Runs", *(heading for heading, _ in finals.values())]
    return Table("Across seeds: mean ± standard deviation", headings, rows)


def _finals(currency: str | None) -> dict[str, tuple[str, Callable[[float | None], str]]]:
    return {
        "final_reward": ("Final reward", number),
        "final_success_rate": ("Final success", percent),
        "final_evaluation": ("Final evaluation", number),
        "gpu_hours": ("GPU hours", number),
        "cost": ("Cost", partial(money, currency=currency)),
    }
