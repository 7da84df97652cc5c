"""`rollcage results`, `logs` and `artifacts`."""

import asyncio
import gzip
import json
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from rollcage.agent_client import archives
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase
from rollcage.cli import accounts, display, output, sources
from rollcage.cli.target import Target, bare
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.results.follow import is_complete
from rollcage.rules import store_keys

# Redaction can lengthen what the operator took in.
_MAX_ARTIFACT_BYTES = 1 << 30
_SHOWN_CHOICES = 5


@dataclass(frozen=True)
class Choice:
    """One episode: by its own name, or by its batch's with its task and rollout."""

    name: str
    task: str | None
    rollout: int | None

    def among(self, rows: list[Json]) -> Json:
        rows = [
            row
            for row in rows
            if self.task in (None, row["task"]) and self.rollout in (None, row["rollout"])
        ]
        if len(rows) == 1:
            return rows[0]
        if not rows:
            raise RollcageError(f"{bare(self.name)} has no episode of that task and rollout.")
        some = (f"--task {shlex.quote(r['task'])} --rollout {r['rollout']}" for r in rows)
        shown = "\n  ".join(str(display.plain(next(some))) for _ in rows[:_SHOWN_CHOICES])
        raise RollcageError(f"That is {len(rows)} episodes. Pick one, such as:\n  {shown}")


def results(target: Target, store: str | None, name: str, form: str, file: Path | None) -> None:
    if form == "parquet" and file is None and sys.stdout.isatty():
        raise RollcageError("Parquet is not text. Give --file, or redirect the output.")

    async def read() -> tuple[Json | None, list[Json]]:
        async with sources.opened(target, store) as source:
            rows = await source.rows(name)
            return source.owner, rows

    owner, rows = asyncio.run(read())
    if form == "table" and file is None:
        display.show_episodes(rows)
        sys.stdout.flush()
        for line in accounts.lines(owner["status"] if owner else {}, rows):
            display.say(line)
    elif file is None:
        output.show(rows, form)
    else:
        _write(file, form, rows)
    if owner and not is_complete(owner):
        is_held = owner["status"].get("phase") == BatchPhase.HELD
        display.say(f"{bare(name)} {'is held' if is_held else 'has not finished'}.")
    elif owner and (gone := owner["status"].get("episodes", 1) - len(rows)) > 0:
        display.say(f"Deleted episodes, which are in the batch's totals but have no row: {gone}")


def _write(file: Path, form: str, rows: list[Json]) -> None:
    form = file.suffix.lstrip(".").lower() if form == "table" else form
    if form not in output.ENCODERS:
        raise RollcageError(f"Give -o, or end the file's name in {', '.join(output.ENCODERS)}.")
    try:
        file.write_bytes(output.ENCODERS[form](rows))
    except OSError as error:
        raise RollcageError(f"Cannot write {file}: {error.strerror}.") from None


def logs(target: Target, store: str | None, choice: Choice, follow: bool, form: str) -> None:
    as_words = form == "table"

    async def show() -> None:
        async with sources.opened(target, store) as source:
            row = choice.among(await source.rows(choice.name))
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

    asyncio.run(show())


def artifacts(target: Target, store: str | None, choice: Choice, folder: Path) -> None:
    async def fetch() -> None:
        async with sources.opened(target, store) as source:
            row, found = choice.among(await source.rows(choice.name)), False
            for prefix, into in (("", folder), (store_keys.GRADER_PREFIX, folder / "grader")):
                key = store_keys.file(row["folder"], row["episode"], prefix + store_keys.ARTIFACTS)
                with archives.spool() as packed, archives.spool() as plain:
                    if await source.save(key, packed):
                        shutil.copyfileobj(gzip.GzipFile(fileobj=packed, mode="rb"), plain)
                        archives.unpack(plain, into, _MAX_ARTIFACT_BYTES)
                        found = True
            if not found:
                raise RollcageError(
                    f"No artifacts of {row['episode']} are stored. `rollcage logs` may say why."
                )

    try:
        asyncio.run(fetch())
    except OSError as error:
        raise RollcageError(f"Cannot write to {folder}: {error.strerror or error}.") from None


async def _commands(source: sources.Source, row: Json) -> list[Json]:
    entries: list[Json] = []
    for prefix in ("", store_keys.GRADER_PREFIX):
        with archives.spool() as lines:
            key = store_keys.file(row["folder"], row["episode"], prefix + store_keys.COMMANDS)
            if await source.save(key, lines):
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
        text = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
    output.write(text.encode(errors="replace"))
