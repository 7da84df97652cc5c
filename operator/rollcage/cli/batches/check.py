"""Test tasks before training: with no policy, with their solutions, and with stock cheats.

It takes what `run` takes, and ignores what only shapes a training step: --rollouts, --spares,
--min-tasks, --deadline, --run, --step and --stage. Exits with 5 if a task is unsound, and
otherwise with 3 if the cluster kept one from being checked.
"""

import base64
from pathlib import Path
from typing import Annotated

import typer

from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchSpec, Task, TaskSource
from rollcage.cli import display
from rollcage.cli.batches import check_display, manifests, submit
from rollcage.cli.batches.manifest_options import Documents, DryRun
from rollcage.cli.options import Output
from rollcage.cli.target import Cluster, Target
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.results import task_lists
from rollcage.rules.check.soundness import TaskCheck
from rollcage.rules.check.trials import DEFAULT_REPEATS
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.training.check import CheckReport, sound_file
from rollcage.views.objects import Object

EXIT_UNSOUND = 5


async def main(
    documents: Documents,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="How often to run each solution. Twice, if omitted.")
    ] = None,
    sound: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Write the sound tasks here, for --tasks."),
    ] = None,
    dry_run: DryRun = False,
    form: Output = "table",
    *,
    target: Cluster,
) -> int:
    if dry_run:
        manifests.show(documents, form)
        return 0
    submit.refuse_other_namespaces(target, documents)
    checked = list(filter(submit.is_runnable, documents))
    if not checked:
        raise RollcageError("The manifest has no batch or episode to check.")
    if sound and len(checked) > 1:
        raise RollcageError(
            f"--sound is for one batch or episode. The manifest has {len(checked)}."
        )
    if sound:
        sound_file(sound)
    async with target.connect() as kube:
        needed = [document for document in documents if not submit.is_runnable(document)]
        await submit.dry_run_all(kube, needed)
        for document in needed:
            await submit.apply(kube, document)
        reports = [await _check(target, kube, each, repeats or DEFAULT_REPEATS) for each in checked]
    if sound:
        reports[0].write_sound(sound)
        display.say(f"Wrote {len(reports[0].sound)} of {len(reports[0].tasks)} tasks to {sound}")
    checks = [check for report in reports for check in report.tasks]
    check_display.show(checks, form)
    return exit_status(checks)


def exit_status(checks: list[TaskCheck]) -> int:
    if any(check.is_unsound for check in checks):
        return EXIT_UNSOUND
    return 0 if all(check.is_sound for check in checks) else submit.EXIT_LOST_EPISODES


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
    there = submit.in_namespace_of(kube, document)
    if (spec := as_batch(document)).tasks_from:
        spec = task_lists.with_tasks(spec, await _task_list(there, spec.tasks_from))
    fields = spec.model_dump(mode="json", exclude_none=True)
    client = AsyncClient(there.namespace, kubeconfig=target.kubeconfig, context=target.context)
    async with client:
        return await client.check(
            name=_name(document),
            repeats=repeats,
            labels=Object(document).kueue_labels,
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
