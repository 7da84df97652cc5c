"""`rollcage check`."""

import asyncio
import base64
import copy
from pathlib import Path

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchSpec, Task, TaskSource
from rollcage.cli import check_display, display, runs
from rollcage.cli.target import Target
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.results import task_lists
from rollcage.rules.batch.state_machine import kueue_labels
from rollcage.rules.check.soundness import TaskCheck
from rollcage.rules.check.trials import DEFAULT_REPEATS
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.training.check import CheckReport, sound_file

EXIT_UNSOUND = 5


def run(
    target: Target, documents: list[Json], repeats: int | None, sound: Path | None, form: str
) -> int:
    runs.refuse_other_namespaces(target, documents)
    checked = list(filter(runs.is_runnable, documents))
    if not checked:
        raise RollcageError("The manifest has no batch or episode to check.")
    if sound and len(checked) > 1:
        raise RollcageError(
            f"--sound is for one batch or episode. The manifest has {len(checked)}."
        )
    if sound:
        sound_file(sound)

    async def apply_and_check() -> list[CheckReport]:
        async with target.connect() as kube:
            needed = [document for document in documents if not runs.is_runnable(document)]
            await runs.rehearse(kube, needed)
            for document in needed:
                await runs.submit(kube, document)
            times = repeats or DEFAULT_REPEATS
            return [await _check(target, kube, document, times) for document in checked]

    reports = asyncio.run(apply_and_check())
    if sound:
        reports[0].write_sound(sound)
        display.say(f"Wrote {len(reports[0].sound)} of {len(reports[0].tasks)} tasks to {sound}")
    checks = [check for report in reports for check in report.tasks]
    check_display.show(checks, form)
    return exit_status(checks)


def exit_status(checks: list[TaskCheck]) -> int:
    if any(check.is_unsound for check in checks):
        return EXIT_UNSOUND
    return 0 if all(check.is_sound for check in checks) else runs.EXIT_LOST_EPISODES


def as_batch(document: Json) -> BatchSpec:
    """An episode becomes a batch of one task, which has all the fields that a task can have."""
    if document["kind"] == kinds.BATCH.name:
        return BatchSpec.model_validate(document["spec"])
    spec = dict(document["spec"])
    spec.pop("rollout", None)

    def take(model: type[Task | BatchSpec]) -> Json:
        names = (field.alias or name for name, field in model.model_fields.items())
        return {name: spec.pop(name) for name in names if name in spec}

    task = {"id": spec.pop("taskId", None) or _name(document)} | take(Task)
    return BatchSpec.model_validate(take(BatchSpec) | {"tasks": [task], "template": spec})


def _name(document: Json) -> str:
    return str(document["metadata"].get("name") or document["metadata"]["generateName"]).rstrip("-")


async def _check(target: Target, kube: Kube, document: Json, repeats: int) -> CheckReport:
    there = copy.copy(kube)
    there.namespace = document["metadata"].get("namespace", kube.namespace)
    if (spec := as_batch(document)).tasks_from:
        spec = task_lists.with_tasks(spec, await _task_list(there, spec.tasks_from))
    fields = spec.model_dump(mode="json", exclude_none=True)
    client = AsyncClient(there.namespace, kubeconfig=target.kubeconfig, context=target.context)
    async with client:
        return await client.check(
            name=_name(document),
            repeats=repeats,
            labels=kueue_labels(document),
            note=display.say,
            **fields,
        )


async def _task_list(kube: Kube, source: TaskSource) -> bytes:
    if source.store:
        return await task_lists.download(kube, source.store)
    found = await kube.get(kinds.CONFIG_MAP, kube.namespace, source.config_map or "")
    if found and source.key in found.get("binaryData", {}):
        return base64.b64decode(found["binaryData"][source.key])
    if found and source.key in found.get("data", {}):
        return str(found["data"][source.key]).encode()
    problem = f"has no key {source.key!r}" if found else "does not exist"
    raise RollcageError(f"tasksFrom: the ConfigMap {source.config_map} {problem}.")
