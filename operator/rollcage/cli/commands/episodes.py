"""The options of the commands that look at batches and episodes, or act on them."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollcage.cli import completion, options
from rollcage.cli.options import Context, Format, Kubeconfig, Namespace, Output, Store, duration

EpisodeOrBatch = Annotated[
    str,
    typer.Argument(
        help="An episode, or a batch to pick one from.",
        autocompletion=completion.batches_and_episodes,
    ),
]
TaskId = Annotated[str | None, typer.Option(help="Picks from a batch.")]
Rollout = Annotated[int | None, typer.Option(min=0, help="Picks from a batch.")]


class RowFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    YAML = "yaml"
    CSV = "csv"
    PARQUET = "parquet"


def results(
    batch: Annotated[
        str,
        typer.Argument(
            help="A RolloutBatch, or a lone EpisodeSandbox.", autocompletion=completion.batches
        ),
    ],
    output: Annotated[
        RowFormat, typer.Option("--output", "-o", help="The format.")
    ] = RowFormat.TABLE,
    file: Annotated[
        Path | None, typer.Option(help="Write here. Its suffix can replace -o.")
    ] = None,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a row for each episode, from the results store if the batch is gone."""
    from rollcage.cli import results

    results.results(
        options.target(kubeconfig, context, namespace), store, batch, output.value, file
    )


def logs(
    name: EpisodeOrBatch,
    task: TaskId = None,
    rollout: Rollout = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="While it runs.")] = False,
    output: Output = Format.TABLE,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print what an episode's commands have printed, while it runs and afterwards."""
    from rollcage.cli import results

    target, choice = (
        options.target(kubeconfig, context, namespace),
        results.Choice(name, task, rollout),
    )
    results.logs(target, store, choice, follow, output)


def artifacts(
    name: EpisodeOrBatch,
    folder: Annotated[Path, typer.Argument(help="Made if it is missing.")],
    task: TaskId = None,
    rollout: Rollout = None,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Unpack an episode's stored artifacts into a folder."""
    from rollcage.cli import results

    target, choice = (
        options.target(kubeconfig, context, namespace),
        results.Choice(name, task, rollout),
    )
    results.artifacts(target, store, choice, folder)


def execute(
    episode: EpisodeOrBatch,
    command: Annotated[list[str], typer.Argument(help="After --, as with kubectl.")],
    task: TaskId = None,
    rollout: Rollout = None,
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Pass standard input on.")] = False,
    timeout: Annotated[
        float | None, duration("End it after this long: 30s, 10m.", least=0.001, whole=False)
    ] = None,
    user: Annotated[str | None, typer.Option(help="The image's USER if omitted.")] = None,
    cwd: Annotated[str | None, typer.Option(help="The image's WORKDIR if omitted.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command in a running episode. Exits as it did, or with 124 if it timed out."""
    from rollcage.cli import control
    from rollcage.cli.results import Choice

    target, given = (
        options.target(kubeconfig, context, namespace),
        sys.stdin.buffer if stdin else None,
    )
    choice = Choice(episode, task, rollout)
    status = control.execute(
        target, choice, command, {"timeout": timeout, "user": user, "cwd": cwd, "stdin": given}
    )
    raise typer.Exit(status)


def release(
    names: Annotated[list[str], typer.Argument(help="Batches.", autocompletion=completion.batches)],
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Start the policies of batches that have `hold: true`."""
    from rollcage.cli import control

    control.release(options.target(kubeconfig, context, namespace), names, output)


def cancel(
    names: Annotated[
        list[str],
        typer.Argument(help="Batches or episodes.", autocompletion=completion.batches_and_episodes),
    ],
    message: Annotated[str, typer.Option(help="For the verdicts.")] = "cancelled from the CLI",
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """End what is unfinished as Cancelled. Verdicts that are in stay."""
    from rollcage.cli import control

    control.cancel(options.target(kubeconfig, context, namespace), names, message, output)
