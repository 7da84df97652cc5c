"""`rollcage run` and `rollcage results`."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from rollcage.api.base import Json
from rollcage.api.batch import BatchPhase
from rollcage.api.verdicts import Outcome
from rollcage.cli import display
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.kube.credentials import Credentials
from rollcage.results.follow import follow, is_complete
from rollcage.results.rows import rows_of
from rollcage.rules.views import condition, is_deleting

EXIT_LOST_EPISODES = 3
_LOST = (Outcome.START_FAILED, Outcome.SCORING_FAILED, Outcome.DISRUPTED)
_RUNNABLE = (kinds.BATCH, kinds.EPISODE)


@dataclass(frozen=True)
class Target:
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Kube]:
        async with Kube(await Credentials.load(self.kubeconfig, self.context)) as kube:
            kube.namespace = self.namespace or kube.namespace
            yield kube


def run(target: Target, documents: list[Json]) -> int:
    for document in documents:
        own = document["metadata"].get("namespace")
        if target.namespace and own not in (None, target.namespace):
            raise RollcageError(f"The manifest's namespace is {own}, not {target.namespace}.")

    async def apply_and_follow() -> int:
        async with target.connect() as kube:
            # Batches go last, after the Secrets and pools that they name.
            ordered = sorted(documents, key=_is_runnable)
            applied = [await submit(kube, document) for document in ordered]
            rows = [row for obj in applied if _is_runnable(obj) for row in await watch(kube, obj)]
        return EXIT_LOST_EPISODES if any(row["outcome"] in _LOST for row in rows) else 0

    return asyncio.run(apply_and_follow())


async def submit(kube: Kube, document: Json) -> Json:
    metadata = {"namespace": kube.namespace} | document["metadata"]
    try:
        send = kube.apply if "name" in metadata else kube.create
        obj = await send(document | {"metadata": metadata})
    except ApiError as error:
        if error.status == 404 and not error.reason:
            raise RollcageError("Rollcage is not installed here: see docs/install.md.") from error
        raise
    name = f"{obj['kind']} {obj['metadata']['name']}"
    if is_deleting(obj):
        raise RollcageError(f"{name} is still being deleted. Try again when it is gone.")
    if is_complete(obj):
        display.say(f"{name} has already run. To run it again, delete it or change its name.")
    else:
        display.say(f"Applied {name} in {metadata['namespace']}")
    return obj


async def watch(
    kube: Kube, obj: Json, on_rows: Callable[[list[Json]], Awaitable[None]] | None = None
) -> list[Json]:
    """Shows progress and then the summary, and returns the rows."""
    with display.progress() as update:
        async for current, rows in follow(kube, obj):
            update(current, rows)
            if on_rows:
                await on_rows(rows)
    _raise_if_refused(current)
    display.console().print(display.summary(current, rows))
    return rows


def results(target: Target, name: str, as_json: bool) -> None:
    async def read() -> tuple[Json, list[Json]]:
        async with target.connect() as kube:
            for kind in _RUNNABLE:
                if name and (owner := await kube.get(kind, kube.namespace, name)):
                    return owner, await rows_of(kube, owner)
            raise RollcageError(f"There is no batch or episode {name!r} in {kube.namespace}.")

    owner, rows = asyncio.run(read())
    _raise_if_refused(owner)
    if as_json:
        for row in rows:
            print(json.dumps(row))
    else:
        display.console().print(display.episodes_table(rows))
    if not is_complete(owner):
        display.say(f"{name} has not finished.")
    elif (gone := owner["status"].get("episodes", 1) - len(rows)) > 0:
        display.say(f"{gone} deleted episodes are in the batch's totals, but have no row.")


def _is_runnable(obj: Json) -> bool:
    return kinds.BY_NAME[obj["kind"]] in _RUNNABLE


def _raise_if_refused(obj: Json) -> None:
    if obj["status"]["phase"] == BatchPhase.FAILED:
        cause = condition(obj, "Complete")["message"]
        raise RollcageError(f"{obj['metadata']['name']} cannot run:\n{cause}")
