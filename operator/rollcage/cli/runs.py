"""`rollcage run`."""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable

from rollcage.api.base import Json
from rollcage.api.verdicts import Outcome, Reason
from rollcage.cli import display, output
from rollcage.cli.target import RUNNABLE, Target, identity, raise_if_refused
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube, Unavailable
from rollcage.results import task_lists
from rollcage.results.follow import follow, is_complete
from rollcage.rules.views import is_deleting

EXIT_LOST_EPISODES, EXIT_SPEND_LIMIT = 3, 4
_LOST = (Outcome.START_FAILED, Outcome.SCORING_FAILED, Outcome.DISRUPTED)
_TTL = "ttlSecondsAfterFinished"
_READING_SECONDS = 60


def run(target: Target, documents: list[Json], form: str = "table", wait: bool = True) -> int:
    refuse_other_namespaces(target, documents)
    applied: list[Json] = []

    async def apply_and_follow() -> list[Json]:
        async with target.connect() as kube, contextlib.AsyncExitStack() as afterwards:
            # Batches go last, after the Secrets and pools that they name.
            ordered = [*map(_fitted, sorted(documents, key=is_runnable))]
            await rehearse(kube, [document for document, _ in ordered])
            for each, tasks in ordered:
                sending = _submit_and_keep(kube, each, afterwards) if wait else submit(kube, each)
                obj = await sending
                if tasks and not is_complete(obj):
                    await _upload(kube, obj, tasks)
                applied.append(obj)
            return [
                row
                for obj in filter(is_runnable, applied if wait else [])
                for row in await watch(kube, obj, summarize=form == "table")
            ]

    try:
        rows = asyncio.run(apply_and_follow())
    except KeyboardInterrupt:
        for obj in filter(is_runnable, applied):
            name = "{name} -n {namespace}".format_map(obj["metadata"])
            display.say(f"Stopped watching. It runs on: see `rollcage results {name}`,")
            display.say(f"or end it with `rollcage cancel {name}`.")
        raise
    if form != "table":
        output.show(rows if wait else list(map(identity, applied)), form)
    elif not wait:
        for obj in applied:
            print(f"{obj['kind'].lower()}/{obj['metadata']['name']}")
    return exit_status(rows)


def refuse_other_namespaces(target: Target, documents: list[Json]) -> None:
    for document in documents:
        own = document["metadata"].get("namespace")
        if target.namespace and own not in (None, target.namespace):
            raise RollcageError(f"The manifest's namespace is {own}, not {target.namespace}.")


async def rehearse(kube: Kube, documents: list[Json]) -> None:
    """All or nothing: a changed ConfigMap would reach a batch that is already running."""
    for document in documents:
        await _send(kube, document, dry_run=True)


def exit_status(rows: list[Json]) -> int:
    if any(row["reason"] == Reason.SPEND_LIMIT for row in rows):
        return EXIT_SPEND_LIMIT
    return EXIT_LOST_EPISODES if any(row["outcome"] in _LOST for row in rows) else 0


def _fitted(document: Json) -> tuple[Json, bytes | None]:
    """And the tasks that must go to the results store, if they do not fit in it."""
    if document["kind"] != kinds.BATCH.name:
        return document, None
    spec, tasks = task_lists.fit(document["spec"])
    return document | {"spec": spec}, tasks


async def _upload(kube: Kube, batch: Json, tasks: bytes) -> None:
    display.say(f"Uploading its tasks ({len(tasks) / 2**20:.1f} MiB) to the results store")
    there = copy.copy(kube)
    there.namespace = batch["metadata"]["namespace"]
    try:
        await task_lists.upload(there, tasks)
    except RollcageError as error:
        raise RollcageError(
            f"The tasks were not uploaded: {error}\n"
            f"{batch['metadata']['name']} cannot start without them. Delete it, and try again."
        ) from error


async def _submit_and_keep(
    kube: Kube, document: Json, afterwards: contextlib.AsyncExitStack
) -> Json:
    """A short TTL is put off until the results have been read."""
    ttl = document.get("spec", {}).get(_TTL, _READING_SECONDS)
    if ttl >= _READING_SECONDS:
        return await submit(kube, document)
    batch = await submit(kube, document | {"spec": document["spec"] | {_TTL: _READING_SECONDS}})

    async def restore() -> None:
        with contextlib.suppress(ApiError, Unavailable):  # it then goes a little late
            await kube.merge(batch, {"spec": {_TTL: ttl}})

    afterwards.push_async_callback(restore)
    return batch


async def _send(kube: Kube, document: Json, dry_run: bool = False) -> Json:
    metadata = {"namespace": kube.namespace} | document["metadata"]
    try:
        send = kube.apply if "name" in metadata else kube.create
        return await send(document | {"metadata": metadata}, dry_run)
    except ApiError as error:
        if error.status == 404 and not error.reason:
            raise RollcageError("Rollcage is not installed here: see docs/install.md.") from error
        raise


async def submit(kube: Kube, document: Json) -> Json:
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
    with display.progress() as update:
        async for current, rows in follow(kube, obj):
            update(current, rows)
            if on_rows:
                await on_rows(rows)
    raise_if_refused(current)
    if summarize:
        display.console().print(display.summary(current, rows))
    return rows


def is_runnable(obj: Json) -> bool:
    return kinds.BY_NAME[obj["kind"]] in RUNNABLE
