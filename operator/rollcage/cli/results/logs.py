"""Print what an episode's commands have printed, while it runs and afterwards."""

import json
import shlex
import sys
from typing import Annotated

import typer

from rollcage.agent_client import archives
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.cli import display, output
from rollcage.cli.options import EpisodeOrBatch, Output, Rollout, StoreUrl, TaskId
from rollcage.cli.results.source import Results, open_results
from rollcage.cli.target import Cluster, pick_episode
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.rules import store_keys
from rollcage.text import printable


async def main(
    name: EpisodeOrBatch,
    task: TaskId = None,
    rollout: Rollout = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="While it runs.")] = False,
    form: Output = "table",
    store: StoreUrl = None,
    *,
    target: Cluster,
) -> None:
    as_words = form == "table"
    async with open_results(target, store) as source:
        _, rows = await source.find(name)
        row = pick_episode(rows, name, task, rollout)
        if row["outcome"] is None and source.kube and as_words:
            await _show_pod_log(source.kube, row, follow)
        elif entries := await _commands(source, row):
            if as_words:
                _show("".join(map(_in_words, entries)))
            else:
                output.show(entries, form)
        elif not as_words or not row["attempts"]:
            raise RollcageError(f"No commands of {row['episode']} are stored.")
        else:
            display.say("Its commands are not stored. This is the end of what it printed:")
            _show("".join(row["attempts"][-1].get(f, "") for f in ("output", "rewardOutput")))


async def _commands(source: Results, row: Json) -> list[Json]:
    entries: list[Json] = []
    for prefix in ("", store_keys.GRADER_PREFIX):
        with archives.spool() as lines:
            if await source.save(row, prefix + store_keys.COMMANDS, lines):
                entries += [
                    json.loads(line) | ({"grader": True} if prefix else {}) for line in lines
                ]
    return entries


def _in_words(entry: Json) -> str:
    if "problems" in entry:
        return "".join(f"[not stored: {problem}]\n" for problem in entry["problems"])
    if "omitted" in entry:
        return f"[{entry['omitted']} more commands were not kept]\n"
    command = entry.get("script") or shlex.join(entry.get("argv") or [])
    printed = entry.get("stdout", "") + entry.get("stderr", "")
    flags = (name for name in ("timedOut", "cancelled") if entry.get(name))
    code = f"exit status {entry['exitCode']}" if entry.get("exitCode") else ""
    note = entry.get("startError") or next(flags, code)
    lines = [f"{'grader' if entry.get('grader') else ''}$ {command}", printed.removesuffix("\n")]
    return "".join(f"{line}\n" for line in [*lines, note and f"[{note}]"] if line)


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
