"""A plan in words and tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rollcage.api.base import Json
from rollcage.planning.sources import SHARES

# A line of text, or a table whose first row is its headings.
Part = str | list[tuple[str, ...]]

_LAYOUTS = {"gpu_sandboxes": "a GPU in every sandbox", "shared_pool": "CPU sandboxes, shared pool"}


def parts(plan: Json) -> Iterator[Part]:
    sections = (_inputs, _offers, _charges, _spot, _layouts, _trainer, _stages, _totals)
    for number, section in enumerate(filter(None, (list(each(plan)) for each in sections))):
        yield from ["", *section] if number else section


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    if value == 0 or value >= 1000:
        return f"{value:,.0f}"
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def _hours(value: float | None) -> str:
    return _figure(value).removesuffix(".00")


def _percent(share: float) -> str:
    return f"{share * 100:,.6g}%" if share >= 1 else f"{share * 100:.3g}%"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Part:
    """Leaves out a column that is - throughout, so that a plan with no price shows no money."""
    columns = [c for c in zip(headings, *rows, strict=True) if set(c[1:]) != {"-"}]
    return list(zip(*columns, strict=True))


def _value(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_percent(share)}" for key, share in value.items())
    if isinstance(value, list):
        return ", ".join(_value(name, item) for item in value)
    if isinstance(value, float):
        return _percent(value) if name in SHARES else f"{round(value, 6):,.15g}"
    return _percent(value) if name in SHARES else str(value)


def _inputs(plan: Json) -> Iterator[Part]:
    # A default is shown only where it has an effect.
    matters = dict.fromkeys(("cpu", "memory", "disk", "transfer_gib"), plan["currency"]) | {
        "max_restarts": plan["reruns"]["preemptions_per_hour"],
        "pool_utilization": "gpu_seconds" in plan["inputs"],
        "trainable": plan["trainer"],
        "stage": plan["stages"],
    }
    rows = (
        (name.replace("_", "-"), _value(name, each["value"]), each["source"])
        for name, each in plan["inputs"].items()
        if each["source"] != "default" or matters.get(name, True)
    )
    yield _table(("INPUT", "VALUE", "FROM"), rows)


def _offers(plan: Json) -> Iterator[Part]:
    if not plan["offers"]:
        return
    first = "OFFER" if plan["currency"] else "GPU HOUR PRICE"
    rows = (
        (
            offer["name"],
            offer["gpu_type"] or "-",
            offer["capacity"] or "-",
            _hours(offer["gpu_hours"]),
            _figure(offer["cost"]),
            _figure(offer["rerun_cost"] or None),
        )
        for offer in plan["offers"]
    )
    yield _table((first, "GPU TYPE", "CAPACITY", "GPU HOURS", "COST", "OF IT RERUNS"), rows)


def _charges(plan: Json) -> Iterator[Part]:
    if plan["currency"]:
        rows = ((o["name"], *map(_figure, o["parts"].values())) for o in plan["offers"])
        yield _table(("OFFER", *map(str.upper, plan["offers"][0]["parts"])), rows)


def _spot(plan: Json) -> Iterator[Part]:
    for offer in plan["offers"]:
        if not (even := offer["break_even"]):
            continue
        rate, rival = even["preemptions_per_hour"], even["against"]
        if rate is None:
            yield f"{offer['name']} costs less than {rival} at any rate that lets rollouts finish."
        elif rate == 0:
            yield f"{offer['name']} never costs less than {rival}."
        else:
            yield (
                f"{offer['name']} stops paying against {rival} "
                f"at {_figure(rate)} preemptions an hour for each sandbox."
            )


def _layouts(plan: Json) -> Iterator[Part]:
    if plan["layouts"]:
        rows = (
            (_LAYOUTS[name], _hours(each["gpus"]), _hours(each["gpu_hours"]), _figure(each["cost"]))
            for name, each in plan["layouts"].items()
        )
        yield _table(("LAYOUT", "GPUS", "GPU HOURS", "COST"), rows)


def _trainer(plan: Json) -> Iterator[Part]:
    if trainer := plan["trainer"]:
        yield (
            f"Sandboxes that keep the trainer fed: {trainer['sandboxes']:,}. With "
            f"{trainer['planned_sandboxes']:,}, it is busy {_percent(trainer['busy_share'])} "
            "of the time."
        )


def _stages(plan: Json) -> Iterator[Part]:
    if plan["stages"]:
        rows = (
            (
                stage["name"],
                _percent(stage["share"]),
                _figure(stage["cost"]),
                _hours(stage["gpu_hours"]),
                "-" if stage["steps"] is None else f"{stage['steps']:,}",
            )
            for stage in plan["stages"]
        )
        yield _table(("STAGE", "SHARE", "BUDGET", "GPU HOURS", "STEPS IT BUYS"), rows)


def _totals(plan: Json) -> Iterator[Part]:
    pool = f" (GPUs in the pool: {plan['pool_gpus']:,})" if plan["pool_gpus"] else ""
    yield f"Sandbox hours: {_hours(plan['usage']['sandbox_hours'])}"
    yield (
        f"GPU hours:     {_hours(plan['gpu_hours_per_step'])} a step, "
        f"{_hours(plan['gpu_hours'])} in all{pool}"
    )
    if (reruns := plan["reruns"])["preemptions_per_hour"]:
        yield (
            f"Reruns:        add {_percent(reruns['time_factor'] - 1)}, which is included; "
            f"{_percent(reruns['disrupted_share'])} of episodes run out of restarts"
        )
    if plan["currency"]:
        tax = f", with {plan['tax_percent']:g}% tax" if plan["tax_percent"] else ""
        yield f"Cost:          {_figure(plan['cost'])} {plan['currency']} on {plan['offer']}{tax}"
    elif plan["offer"]:
        yield f"Cost:          {_figure(plan['cost'])} at {plan['offer']} a GPU hour"
    yield from plan["notes"]
