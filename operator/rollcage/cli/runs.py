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
from rollcage.kube.client import ApiError, Kube, Unavailable
from rollcage.kube.credentials import Credentials
from rollcage.results.follow import follow, is_complete
from rollcage.results.rows import rows_of
from rollcage.rules.views import condition, is_deleting

EXIT_LOST_EPISODES = 3
_LOST = (Outcome.START_FAILED, Outcome.SCORING_FAILED, Outcome.DISRUPTED)
_TTL = "ttlSecondsAfterFinished"
_READING_SECONDS = 60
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
        async with target.connect() as kube, contextlib.AsyncExitStack() as afterwards:
            # Batches go last, after the Secrets and pools that they name.
            ordered = sorted(documents, key=_is_runnable)
            # All or nothing: a changed ConfigMap would reach a batch that is already running.
            for document in ordered:
                await _send(kube, document, dry_run=True)
            applied = [await _submit_and_keep(kube, each, afterwards) for each in ordered]
            rows = [row for obj in applied if _is_runnable(obj) for row in await watch(kube, obj)]
        return EXIT_LOST_EPISODES if any(row["outcome"] in _LOST for row in rows) else 0

    try:
        return asyncio.run(apply_and_follow())
    except KeyboardInterrupt:
        display.say("Stopped watching. What was applied runs on: see `rollcage results NAME`.")
        raise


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
    name = name.rpartition("/")[2]  # as `kubectl get -o name` prints it

    async def read() -> tuple[Json, list[Json]]:
        async with target.connect() as kube:
            for kind in _RUNNABLE:
                if name and (owner := await kube.get(kind, kube.namespace, name)):
                    return owner, await rows_of(kube, owner)
            raise RollcageError(
                f"There is no batch or episode {name!r} in the namespace {kube.namespace}."
            )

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
        display.say(f"Deleted episodes, which are in the batch's totals but have no row: {gone}")


def _is_runnable(obj: Json) -> bool:
    return kinds.BY_NAME[obj["kind"]] in _RUNNABLE


def _raise_if_refused(obj: Json) -> None:
    if obj["status"]["phase"] == BatchPhase.FAILED:
        cause = condition(obj, "Complete")["message"]
        raise RollcageError(f"{obj['metadata']['name']} cannot run:\n{cause}")
