"""Applies a manifest's documents and follows a batch, for `run`, `check` and `demo`."""

import copy
from collections.abc import Awaitable, Callable

from rollcage.api.base import Json
from rollcage.cli import display
from rollcage.cli.batches.progress import progress
from rollcage.cli.batches.summary import summary
from rollcage.cli.target import RUNNABLE, Target, raise_if_refused
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.results.follow import follow, is_complete
from rollcage.views.fields import is_deleting

EXIT_LOST_EPISODES = 3


def refuse_other_namespaces(target: Target, documents: list[Json]) -> None:
    for document in documents:
        own = document["metadata"].get("namespace")
        if target.namespace and own not in (None, target.namespace):
            raise RollcageError(f"The manifest's namespace is {own}, not {target.namespace}.")


async def dry_run_all(kube: Kube, documents: list[Json]) -> None:
    """So that nothing is applied if one is refused: a changed ConfigMap reaches running batches."""
    for document in documents:
        await _send(kube, document, dry_run=True)


async def _send(kube: Kube, document: Json, dry_run: bool = False) -> Json:
    metadata = {"namespace": kube.namespace} | document["metadata"]
    try:
        send = kube.apply if "name" in metadata else kube.create
        return await send(document | {"metadata": metadata}, dry_run)
    except ApiError as error:
        if error.status == 404 and not error.reason:
            raise RollcageError("Rollcage is not installed here: see docs/install.md.") from error
        raise


async def apply(kube: Kube, document: Json) -> Json:
    obj = await _send(kube, document)
    name = f"{obj['kind']} {obj['metadata']['name']}"
    if is_deleting(obj):
        raise RollcageError(f"{name} is still being deleted. Try again when it is gone.")
    if is_complete(obj):
        display.say(f"{name} has already run. To run it again, delete it or change its name.")
    else:
        display.say(f"Applied {name} in {obj['metadata']['namespace']}")
    return obj


async def watch(
    kube: Kube,
    obj: Json,
    on_rows: Callable[[list[Json]], Awaitable[None]] | None = None,
    summarize: bool = True,
) -> list[Json]:
    """Shows progress and then the summary, and returns the rows."""
    with progress() as update:
        async for current, rows in follow(kube, obj):
            update(current, rows)
            if on_rows:
                await on_rows(rows)
    raise_if_refused(current)
    if summarize:
        display.console().print(summary(current, rows))
    return rows


def is_runnable(obj: Json) -> bool:
    return kinds.BY_NAME[obj["kind"]] in RUNNABLE


def in_namespace_of(kube: Kube, document: Json) -> Kube:
    there = copy.copy(kube)
    there.namespace = document["metadata"].get("namespace", kube.namespace)
    return there
