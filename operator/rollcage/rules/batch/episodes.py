"""The episodes that a batch creates: their names, seeds and specs."""

import hashlib
import json

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchSpec
from rollcage.rules.store_keys import folder_of
from rollcage.views.objects import Object

# Leaves room in a 63-character label for the suffixes that make an episode's name unique.
_NAME_PREFIX_CHARACTERS = 44


def episode_name(batch: Object, spec: BatchSpec, index: int) -> str:
    """Part of the batch's UID keeps it apart from the episodes of an earlier namesake."""
    task, rollout = divmod(index, spec.width)
    prefix = batch.name[:_NAME_PREFIX_CHARACTERS].rstrip("-.")
    return f"{prefix}-{batch.uid[:6]}-{task}-{rollout}"


def episode_manifest(batch: Object, spec: BatchSpec, index: int) -> Json:
    task_index, rollout = divmod(index, spec.width)
    task = spec.tasks[task_index]
    step = None if spec.evaluation else spec.step
    digest = hashlib.sha256(json.dumps([spec.seed, step, task.id, rollout]).encode()).digest()
    finalizers = [names.CHECKPOINTS_FINALIZER] if spec.template.checkpoint else []
    client = batch.label(names.CLIENT_LABEL)
    seed = int.from_bytes(digest[:4]) >> 1  # 31 bits, which every generator accepts
    return {
        "apiVersion": names.API_VERSION,
        "kind": "EpisodeSandbox",
        "metadata": {
            "name": episode_name(batch, spec, index),
            "namespace": batch.namespace,
            "labels": {
                **batch.kueue_labels,
                **({names.CLIENT_LABEL: client} if client else {}),
                names.BATCH_LABEL: batch.name,
                names.EPISODE_LABEL: episode_name(batch, spec, index),
                names.INDEX_LABEL: str(index),
            },
            "annotations": {
                names.RESULTS_ANNOTATION: folder_of(batch),
                **({names.RUN_ANNOTATION: spec.run} if spec.run else {}),
                **({} if spec.step is None else {names.STEP_ANNOTATION: str(spec.step)}),
                **({names.STAGE_ANNOTATION: spec.stage} if spec.stage else {}),
                **({names.EVALUATION_ANNOTATION: "true"} if spec.evaluation else {}),
            },
            "ownerReferences": [batch.owner_reference()],
            "finalizers": [names.FINALIZER, *finalizers],
        },
        "spec": spec.sandbox_for(task) | {"taskId": task.id, "rollout": rollout, "seed": seed},
    }
