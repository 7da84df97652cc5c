"""Several runs side by side. Those of one variant are its seeds."""

from collections import defaultdict
from statistics import fmean, stdev

from rollcage.api.base import Json
from rollcage.reports.report import FORMAT_VERSION

NO_VARIANT = "all runs"


def finals(report: Json) -> Json:
    steps = [step for step in report["steps"] if step["finished"] and step["rewarded"]]
    series = report["evaluations"].get(report["advice"]["continue_or_stop"]["metric"])
    return {
        "final_reward": steps[-1]["mean_reward"] if steps else None,
        "final_success_rate": steps[-1]["success_rate"] if steps else None,
        "final_evaluation": series[-1]["score"] if series else None,
        "gpu_hours": report["gpu_hours"],
        "cost": report["cost"],
    }


def seeds(report: Json) -> list[int]:
    return list(report["reproduce"]["trainer_seeds"] or report["reproduce"]["batch_seeds"])


def compare(reports: list[Json]) -> Json:
    has_variants = any(report["reproduce"]["variant"] for report in reports)
    variants: dict[str, list[Json]] = defaultdict(list)
    for report in reports:
        alone = report["run"] if has_variants else NO_VARIANT
        variants[report["reproduce"]["variant"] or alone].append(report)
    currencies = {report["currency"] for report in reports if report["cost"] is not None}
    notes = [
        f"Runs of {name!r} have the same seed, so their spread is not one across seeds."
        for name, own in variants.items()
        if len({tuple(seeds(report)) for report in own}) < len(own)
    ]
    if len(currencies) > 1:
        notes.append("The runs have different currencies, so their costs have no mean.")
    if len({report["advice"]["continue_or_stop"]["metric"] for report in reports} - {None}) > 1:
        notes.append("The runs' final evaluations are of different metrics: choose with --metric.")
    return {
        "version": FORMAT_VERSION,
        "currency": next(iter(currencies)) if len(currencies) == 1 else None,
        "variants": {name: _variant(own, len(currencies) <= 1) for name, own in variants.items()},
        "notes": notes,
        "runs": reports,
    }


def _variant(reports: list[Json], has_one_currency: bool) -> Json:
    ends = [finals(report) | ({} if has_one_currency else {"cost": None}) for report in reports]
    by_step: dict[int, list[Json]] = defaultdict(list)
    for report in reports:
        for step, point in {point["step"]: point for point in report["steps"]}.items():
            by_step[step].append(point)
    return {
        "runs": [report["run"] for report in reports],
        "seeds": [seed for report in reports for seed in seeds(report)],
        **{name: _spread([end[name] for end in ends]) for name in ends[0]},
        "steps": [
            {"step": step}
            | {name: _spread([p[name] for p in points]) for name in ("mean_reward", "success_rate")}
            for step, points in sorted(by_step.items())
        ],
    }


def _spread(values: list[float | None]) -> Json | None:
    if not (known := [value for value in values if value is not None]):
        return None
    return {
        "runs": len(known),
        "mean": fmean(known),
        "standard_deviation": stdev(known) if len(known) > 1 else None,
        "min": min(known),
        "max": max(known),
    }
