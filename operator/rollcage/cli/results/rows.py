"""Print a row for each episode, from the results store if the batch is gone."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase
from rollcage.cli import completion, display, output
from rollcage.cli.batches.summary import usage_and_stragglers
from rollcage.cli.options import FORMAT, StoreUrl
from rollcage.cli.results.source import open_results
from rollcage.cli.target import Cluster, bare
from rollcage.errors import RollcageError
from rollcage.results.follow import is_complete


async def main(
    batch: Annotated[
        str,
        typer.Argument(
            help="A RolloutBatch, or a lone EpisodeSandbox.", autocompletion=completion.batches
        ),
    ],
    form: Annotated[Literal["table", "json", "jsonl", "yaml", "csv", "parquet"], FORMAT] = "table",
    file: Annotated[
        Path | None, typer.Option(help="Write here. Its suffix can replace -o.")
    ] = None,
    store: StoreUrl = None,
    *,
    target: Cluster,
) -> None:
    if form == "parquet" and file is None and sys.stdout.isatty():
        raise RollcageError("Parquet is not text. Give --file, or redirect the output.")
    async with open_results(target, store) as source:
        owner, rows = await source.find(batch)
    if file:
        suffix = file.suffix.lstrip(".").lower()
        if not (encode := output.ENCODERS.get(suffix if form == "table" else form)):
            raise RollcageError(f"Give -o, or end the file's name in {', '.join(output.ENCODERS)}.")
        with output.writing(file):
            file.write_bytes(encode(rows))
    elif form == "table":
        show_table(rows)
        sys.stdout.flush()
        for line in usage_and_stragglers(owner["status"] if owner else {}, rows):
            display.say(line)
    else:
        output.show(rows, form)
    if owner and not is_complete(owner):
        is_held = owner["status"].get("phase") == BatchPhase.HELD
        display.say(f"{bare(batch)} {'is held' if is_held else 'has not finished'}.")
    elif owner and (gone := owner["status"].get("episodes", 1) - len(rows)) > 0:
        display.say(f"Deleted episodes, which are in the batch's totals but have no row: {gone}")


def show_table(rows: list[Json]) -> None:
    display.show_table(
        ("TASK", "ROLLOUT", "OUTCOME", "REASON", "REWARD", "TRAINABLE", "RESTARTS"),
        (
            (
                row["task"],
                row["rollout"],
                row["outcome"] or f"({row['phase']})",
                row["reason"] or "-",
                display.number(row["reward"]),
                "yes" if row["trainable"] else "no",
                row["restarts"],
            )
            for row in rows
        ),
    )
