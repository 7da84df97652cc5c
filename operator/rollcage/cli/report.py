"""The options of `rollcage report`. --help imports this, so what is slow is imported on use."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rollcage.cli.options import Context, Kubeconfig, Namespace, Store, target


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def _advice(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Continue or stop", show_default=False)


def report(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run, or a batch. Several are compared."),
    ],
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="The format.")
    ] = ReportFormat.TABLE,
    html: Annotated[Path | None, typer.Option(help="Also write a page with charts here.")] = None,
    success_reward: Annotated[float, typer.Option(help="The least reward of a success.")] = 1,
    metric: Annotated[str | None, _advice("Which evaluations to judge by.")] = None,
    patience: Annotated[
        int | None, _advice("Evaluations with no improvement before a stop. 4 if omitted.")
    ] = None,
    min_improvement: Annotated[float | None, _advice("In score. 0.01 if omitted.")] = None,
    max_cost: Annotated[float | None, _advice("What one improvement may cost.")] = None,
    max_gpu_hours: Annotated[float | None, _advice("What one improvement may take.")] = None,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show what a run learned and cost, where its time went, and whether to go on.

    Works while it runs, and after its batches are deleted.
    """
    options = dict(locals())

    import asyncio

    from rollcage.cli import report_display, report_sources

    rule = report_sources.rule(options)
    where = target(kubeconfig, context, namespace)
    found = asyncio.run(report_sources.read(where, store, runs, rule, success_reward))
    if html:  # first, since a pipe can be closed early
        report_display.write_page(found, html)
    report_display.show(found, output is ReportFormat.JSON)
