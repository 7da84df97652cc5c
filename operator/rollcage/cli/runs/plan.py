"""Work out a run's GPU hours and cost before it starts. Needs no cluster.

Flags override what a manifest or a measured run gives.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from rollcage.cli import display
from rollcage.cli.batches import manifests
from rollcage.cli.options import TableOrJson
from rollcage.planning import files, plan, sources, tables


def _in(panel: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


_WORK, _PRICES, _SIZING, _BUDGET = "The work", "Prices", "Pool and trainer", "Budget"
_SHARE = "SHARE"


def main(
    file: Annotated[
        Path | None, typer.Argument(help="A batch's manifest, or - for stdin.", show_default=False)
    ] = None,
    measured: Annotated[
        list[Path] | None,
        _in(_WORK, "What `report -o json` or, repeatably, `results -o jsonl` printed."),
    ] = None,
    rollouts: Annotated[int | None, _in(_WORK, "In each step. 1 if omitted.")] = None,
    minutes: Annotated[float | None, _in(_WORK, "How long one rollout takes.")] = None,
    steps: Annotated[int | None, _in(_WORK, "In each run. 1 if omitted.")] = None,
    runs: Annotated[int | None, _in(_WORK, "Seeds or variants. 1 if omitted.")] = None,
    overhead: Annotated[str | None, _in(_WORK, "Added to it all: 25% or 0.25.", _SHARE)] = None,
    gpus: Annotated[float | None, _in(_WORK, "For each sandbox. 1 if omitted.")] = None,
    cpu: Annotated[str | None, _in(_WORK, "For each sandbox. 250m if omitted.")] = None,
    memory: Annotated[str | None, _in(_WORK, "For each sandbox. 512Mi if omitted.")] = None,
    disk: Annotated[str | None, _in(_WORK, "For each sandbox. 2Gi if omitted.")] = None,
    transfer_gib: Annotated[float | None, _in(_WORK, "Billed transfer of a rollout.")] = None,
    parallelism: Annotated[int | None, _in(_WORK, "Sandboxes at once. All if omitted.")] = None,
    preemptions_per_hour: Annotated[float | None, _in(_WORK, "Of one sandbox.")] = None,
    max_restarts: Annotated[int | None, _in(_WORK, "Of an episode. 3 if omitted.")] = None,
    gpu_hour_price: Annotated[
        list[float] | None, _in(_PRICES, "One GPU for an hour. Repeat it to compare.")
    ] = None,
    rates: Annotated[Path | None, _in(_PRICES, "A rate card, whose offers are compared.")] = None,
    offer: Annotated[str | None, _in(_PRICES, "For the totals. The cheapest if omitted.")] = None,
    gpu_seconds: Annotated[
        float | None, _in(_SIZING, "GPU work in one rollout. It sizes a shared pool.")
    ] = None,
    pool_utilization: Annotated[
        str | None, _in(_SIZING, "How busy that pool may be. 70% if omitted.", _SHARE)
    ] = None,
    pool_gpus: Annotated[int | None, _in(_SIZING, "The pool's size, if it is fixed.")] = None,
    trainer_seconds: Annotated[
        float | None, _in(_SIZING, "The trainer's time for one step's rollouts.")
    ] = None,
    trainable: Annotated[
        str | None, _in(_SIZING, "Rollouts that it can use. 100% if omitted.", _SHARE)
    ] = None,
    budget: Annotated[float | None, _in(_BUDGET, "Money to split by stage.")] = None,
    budget_gpu_hours: Annotated[float | None, _in(_BUDGET, "GPU hours to split.")] = None,
    stage: Annotated[
        list[str] | None, _in(_BUDGET, "Replaces the usual stages. Repeatable.", "NAME=SHARE")
    ] = None,
    form: TableOrJson = "table",
) -> None:
    flags = dict(locals())
    sources.check(flags)
    inputs, origins = sources.gather(flags, manifests.read(file) if file else None)
    made = plan.make(inputs, files.rate_card(rates) if rates else None)
    made["inputs"] = sources.describe(inputs, origins)
    if form == "json":
        print(json.dumps(made, indent=2, allow_nan=False))
        return
    for part in tables.parts(made):
        if isinstance(part, str):
            display.console().print(display.plain(part))
        else:
            display.console().print(display.table(part[0], part[1:]))
