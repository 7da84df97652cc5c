"""Print what an episode's commands have printed, while it runs and afterwards."""

import sys
from typing import Annotated

import typer

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.cli import display, output
from rollcage.cli.options import EpisodeBatchOrRun, Output, Rollout, Step, StoreUrl, TaskId
from rollcage.cli.results.record_text import in_words
from rollcage.cli.results.source import one_row, open_results
from rollcage.cli.target import Cluster
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.results.records import AttemptRecord, read_attempts
from rollcage.text import printable


async def main(
    name: EpisodeBatchOrRun,
    task: TaskId = None,
    rollout: Rollout = None,
    step: Step = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="While it runs.")] = False,
    form: Output = "table",
    store: StoreUrl = None,
    *,
    target: Cluster,
) -> None:
    as_words = form == "table"
    async with open_results(target, store) as source:
        row = await one_row(source, name, task, rollout, step)
        if row["outcome"] is None and source.kube and as_words:
            await _show_pod_log(source.kube, row, follow)
        elif records := await read_attempts((await source.store()).save, row):
            if as_words:
                _show("".join(f"{line}\n" for record in records for line in in_words(record)))
            else:
                output.show([line for record in records for line in _labelled(record)], form)
        elif not as_words or not row["attempts"]:
            raise RollcageError(f"No commands of {row['episode']} are stored.")
        elif end := "".join(row["attempts"][-1].get(f, "") for f in ("output", "rewardOutput")):
            display.say("Its commands are not stored. This is the end of what it printed:")
            _show(end)
        else:
            why = ": ".join(filter(None, (row["outcome"], row["reason"], row["message"])))
            display.say("It has no stored commands, and printed nothing. Its verdict:")
            _show(f"{why}\n")


def _labelled(record: AttemptRecord) -> list[Json]:
    label = {"attempt": record.summary["attempt"]} | ({"grader": True} if record.is_grader else {})
    return [line | label for line in record.lines]


async def _show_pod_log(kube: Kube, row: Json, follow: bool) -> None:
    pod = row["attempts"][-1]["pod"] if row["attempts"] else f"{row['episode']}-a0"
    query = {"container": names.SANDBOX_CONTAINER, "follow": str(follow).lower()}
    try:
        async for chunk in kube.stream(kinds.POD.path(kube.namespace, pod, "log"), query, None):
            _show(chunk.decode(errors="replace"))
    except ApiError as error:
        raise RollcageError(f"{row['episode']} is {row['phase']}, with no log: {error}") from None


def _show(text: str) -> None:
    """A policy's output must not steer the terminal."""
    if sys.stdout.isatty():
        text = printable(text, keep="\n\t")
    output.write(text.encode(errors="replace"))
