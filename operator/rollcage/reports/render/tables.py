"""A report's figures in words, for the terminal and the page alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from rollcage.api.base import Json
from rollcage.reports.analysis.spending import ratio
from rollcage.reports.wording import UNKNOWN, count, duration, listed, money, number, percent

PARTS = {
    "preempted": "lost to preemption",
    "overBudget": "over budget",
    "repeated": "lost to repeats",
}
_NAMED_TASKS = 3
_UNITS = {"cost": "Cost", "gpu_hours": "GPU hours", "cpu_hours": "CPU hours"}
_VERDICTS = {
    "Improving": "Continue",
    "Plateau": "Stop: a plateau",
    "Unstable": "Stop: unstable",
    "TooCostly": "Stop: too costly",
    "TooLittleData": "Too little data",
}


@dataclass(frozen=True)
class Table:
    title: str
    # None for a list of names and values.
    headings: Sequence[str] | None
    rows: Sequence[Sequence[str]]


def subtitle(report: Json) -> str:
    evaluations = sum(batch["evaluation"] for batch in report["batches"])
    parts = [count(len(report["steps"]), "step")]
    parts += [count(evaluations, "evaluation batch", "evaluation batches")] * bool(evaluations)
    began = datetime.fromisoformat(report["began_at"])
    since = f"{duration(report['wall_seconds'])} from {began:%Y-%m-%d %H:%M %Z}"
    return ", ".join([*parts, since, f"namespace {report['namespace']}"])


def main_unit(report: Json) -> str:
    """Money if the batches have any, and otherwise GPU hours, or else CPU hours."""
    parts = report["spending"]["by_part"]
    own = [spent for part, spent in parts.items() if part != "trainer"] or list(parts.values())
    return next((unit for unit in _UNITS if any(spent[unit] for spent in own)), "cpu_hours")


def unit_name(report: Json, unit: str) -> str:
    return f"Cost, {report['currency']}" if unit == "cost" and report["currency"] else _UNITS[unit]


def headline(report: Json) -> list[tuple[str, str, str]]:
    """Names, figures, and what goes with each."""
    unit, steps = main_unit(report), [step for step in report["steps"] if step["rewarded"]]
    first, last = (steps[0], steps[-1]) if steps else (report, report)
    useful = report["spending"]["by_part"].get("useful", {}).get(unit) or 0
    trainer = report["spending"]["by_part"].get("trainer", {}).get(unit) or 0
    in_pods = (report[unit] or 0) - trainer

    def change(name: str, worded: Callable[[float | None], str]) -> tuple[str, str]:
        since = f"from {worded(first[name])} at step {first['step']}" if len(steps) > 1 else ""
        return worded(last[name]), since

    cost = "Cost", money(report["cost"], None), report["currency"] or ""
    cpu_hours = number(report["cpu_hours"])
    on_gpus = "GPU hours", number(report["gpu_hours"]), f"and {cpu_hours} CPU hours"
    usable = f"of {report['finished_episodes']:,} finished"
    return [
        *([cost] if report["cost"] is not None else []),
        on_gpus if report["gpu_hours"] else ("CPU hours", cpu_hours, "and no GPU"),
        ("Mean reward", *change("mean_reward", number)),
        ("Success rate", *change("success_rate", percent)),
        ("Usable episodes", f"{report['usable_episodes']:,}", usable),
        (
            "Useful",
            percent(useful / in_pods if in_pods > 0 else None),
            f"of the pods' {'cost' if unit == 'cost' else _UNITS[unit]}",
        ),
    ]


def advice(report: Json) -> list[tuple[str, str, str]]:
    """Questions, answers, and the reasons for them."""
    stop, slow, idle = report["advice"].values()
    gpus = "Too little data" if idle["gpu_sandboxes"] else "None"
    if idle["idle_share"] is not None:
        gpus = f"{percent(idle['idle_share'])} of their time"
    return [
        ("Continue or stop", _VERDICTS[stop["reason"]], stop["message"]),
        ("Bottleneck", (slow["bottleneck"] or "Too little data").capitalize(), slow["message"]),
        ("Idle GPUs", gpus, idle["message"]),
    ]


def extent(finding: Json) -> str:
    tasks = finding["tasks"]
    more = f" and {len(tasks) - _NAMED_TASKS:,} more" if len(tasks) > _NAMED_TASKS else ""
    return f"{count(finding['episodes'], 'episode')} of {', '.join(tasks[:_NAMED_TASKS])}{more}"


def _amounts(report: Json) -> tuple[list[str], Callable[[Json], list[str]]]:
    units = [unit for unit in _UNITS if report[unit]] or ["cpu_hours"]

    def cells(spent: Json) -> list[str]:
        return [money(spent[u], None) if u == "cost" else number(spent[u]) for u in units]

    return [unit_name(report, unit) for unit in units], cells


def spending(report: Json, by: str) -> Table:
    (headings, cells), unit = _amounts(report), main_unit(report)
    names = PARTS if by == "part" else {"": "no stage"}
    rows = [
        [names.get(name, name), *cells(spent), percent(ratio(spent[unit], report[unit]))]
        for name, spent in report["spending"][f"by_{by}"].items()
    ]
    what = "money" if unit == "cost" else "hours"
    title = f"Where the {what} went" if by == "part" else f"By {by}"
    return Table(title, ["", *headings, "Share"], rows)


def unit_costs(report: Json) -> Table:
    headings, cells = _amounts(report)
    rows = [
        [unit.replace("_", " "), f"{report[unit + 's']:,}", *cells(spent)]
        for unit, spent in report["per"].items()
    ]
    return Table("What it took for each", ["", "Count", *headings], rows)


def steps(report: Json) -> Table:
    unit = main_unit(report)
    rows = [
        [
            f"{step['step']}{'' if step['finished'] else ' (unfinished)'}",
            number(step["mean_reward"]),
            percent(step["success_rate"]),
            f"{step['episodes']:,}",
            duration(step["wall_seconds"]),
            number(step[unit]),
        ]
        for step in report["steps"]
    ]
    headings = ["Step", "Mean reward", "Success", "Episodes", "Time", unit_name(report, unit)]
    return Table("Training steps, with totals so far", headings, rows)


def evaluations(report: Json) -> Table:
    rows = [
        [metric, str(point["step"]), number(point["score"]), number(point["standard_error"])]
        for metric, points in report["evaluations"].items()
        for point in points
    ]
    return Table("Evaluations", ["Metric", "Step", "Score", "Standard error"], rows)


def hardest_tasks(report: Json) -> Table:
    rows = [
        [t["task"], f"{t['rewarded']:,}", number(t["mean_reward"]), percent(t["success_rate"])]
        for t in report["hardest_tasks"]
    ]
    return Table("Hardest tasks", ["Task", "Episodes", "Mean reward", "Success"], rows)


def throughput(report: Json) -> Table:
    rates, busy = report["throughput"], report["gpu_utilization"]
    steps = number(rates["environment_steps_per_second"])
    basis = rates["environment_steps_basis"]
    return _pairs(
        "Throughput",
        ("Episodes a second", number(rates["episodes_per_second"])),
        ("Environment steps a second", "about " * (basis == "sample") + _or(steps, "not logged")),
        ("Trainer updates a second", _or(number(rates["updates_per_second"]), "not logged")),
        ("GPU utilisation, sandboxes", _or(percent(busy["sandboxes"]), "not measured")),
        ("GPU utilisation, pools", _or(percent(busy["pools"]), "not measured")),
        ("GPU utilisation, trainer", _or(percent(busy["trainer"]), "not logged")),
    )


def reliability(report: Json) -> Table:
    found = report["reliability"]
    lost, resumed = found["lost_seconds"], found["resumed_seconds"]
    return _pairs(
        f"Failures, in {count(found['finished'], 'episode')}",
        ("Lost, not by the policy", percent(found["cluster_failure_rate"])),
        ("Failed by the policy", percent(found["policy_failure_rate"])),
        ("Over budget", percent(found["over_budget_rate"])),
        ("Cancelled", percent(found["cancelled_rate"])),
        ("Restarted", percent(found["restart_rate"])),
        ("Preemptions", f"{found['preemptions']:,}"),
        ("Stragglers", f"{found['stragglers']:,}"),
        ("Work lost", duration(lost) if lost else UNKNOWN),
        ("Work saved by resuming", duration(resumed) if resumed else UNKNOWN),
    )


def energy(report: Json) -> Table:
    found = report["energy"]
    basis = {"Measured": "GPUs measured", "Mixed": "partly estimated"}.get(
        found["basis"], "estimated"
    )

    no_carbon = "not known" if found["kwh"] is None else "no grid intensity is set"

    def amount(name: str, unit: str, note: str, otherwise: str = UNKNOWN) -> str:
        if (kilos := found[name]) is None:
            return otherwise
        size = f"{number(kilos)} k{unit}" if kilos >= 1 else f"{number(kilos * 1000)} {unit}"
        return f"{size} {note}"

    grid = found["grid_grams_per_kwh"]
    return _pairs(
        "Energy and carbon",
        ("Pods' energy", amount("kwh", "Wh", f"({basis})", "not known")),
        ("Pods' carbon", amount("carbon_kg", "g", "CO2e", no_carbon)),
        ("Grid", UNKNOWN if grid is None else f"{number(grid)} g/kWh"),
        ("Trainer's energy", amount("trainer_kwh", "Wh", "(logged)")),
    )


def reproduce(report: Json) -> Table:
    found = report["reproduce"]
    versions = [f"rollcage {version}" for version in found["rollcage_versions"]]
    versions += [f"{name} {version}" for name, version in found["versions"].items()]
    return _pairs(
        "To reproduce it",
        ("Code", _or(listed(found["code_versions"]), "not logged")),
        ("Variant", found["variant"] or UNKNOWN),
        ("Trainer's seed", listed(found["trainer_seeds"])),
        ("Batches' seed", listed(found["batch_seeds"])),
        ("Evaluations' seed", listed(found["evaluation_seeds"])),
        ("Images", listed(found["image_digests"])),
        ("Sandboxes", listed([_fields(each) for each in found["sandboxes"]], "; ")),
        ("Nodes", listed(found["nodes"])),
        ("GPUs", listed(found["gpu_types"])),
        ("Trainer's hardware", listed(found["trainer_hardware"])),
        ("Versions", listed(versions)),
        ("Rates", listed([_fields(each) for each in found["rates"]], "; ")),
    )


def _pairs(title: str, *rows: tuple[str, str]) -> Table:
    return Table(title, None, [row for row in rows if row[1] != UNKNOWN])


def _or(text: str, otherwise: str) -> str:
    return otherwise if text == UNKNOWN else text


def _fields(fields: Json) -> str:
    shown = (
        _fields(value) if isinstance(value, dict) else f"{name.replace('_', ' ')} {value}"
        for name, value in fields.items()
        if value
    )
    return ", ".join(filter(None, shown))
