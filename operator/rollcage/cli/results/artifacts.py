"""Unpack an episode's stored artifacts into a folder."""

import gzip
import shutil
from pathlib import Path
from typing import Annotated

import typer

from rollcage.agent_client import archives
from rollcage.cli.options import EpisodeOrBatch, Rollout, StoreUrl, TaskId
from rollcage.cli.output import writing
from rollcage.cli.results.source import open_results
from rollcage.cli.target import Cluster, pick_episode
from rollcage.errors import RollcageError
from rollcage.rules import store_keys

# Redaction can lengthen what the operator took in.
_MAX_BYTES = 1 << 30


async def main(
    name: EpisodeOrBatch,
    folder: Annotated[Path, typer.Argument(help="Made if it is missing.")],
    task: TaskId = None,
    rollout: Rollout = None,
    store: StoreUrl = None,
    *,
    target: Cluster,
) -> None:
    async with open_results(target, store) as source:
        _, rows = await source.find(name)
        row, found = pick_episode(rows, name, task, rollout), False
        for prefix, into in (("", folder), (store_keys.GRADER_PREFIX, folder / "grader")):
            with writing(f"to {folder}"), archives.spool() as packed, archives.spool() as tar:
                if await source.save(row, prefix + store_keys.ARTIFACTS, packed):
                    shutil.copyfileobj(gzip.GzipFile(fileobj=packed, mode="rb"), tar)
                    archives.unpack(tar, into, _MAX_BYTES)
                    found = True
    if not found:
        raise RollcageError(
            f"No artifacts of {row['episode']} are stored. `rollcage logs` may say why."
        )
