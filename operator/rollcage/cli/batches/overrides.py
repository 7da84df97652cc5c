"""The flags of `rollcage run` that replace a field of the manifest."""

from collections.abc import Mapping
from typing import Any

from rollcage.api.base import Json
from rollcage.errors import RollcageError
from rollcage.text import as_flag

_IN_BOTH = {"name": "metadata.name", "ttl": "spec.ttlSecondsAfterFinished"}
_FIELDS = {
    "RolloutBatch": {
        **_IN_BOTH,
        **{flag: f"spec.{flag}" for flag in ("parallelism", "run", "step", "stage", "seed")},
        "tasks": "spec.tasks",
        "rollouts": "spec.rolloutsPerTask",
        "spares": "spec.spareRolloutsPerTask",
        "min_tasks": "spec.minTasks",
        "deadline": "spec.deadlineSeconds",
        "image": "spec.template.image",
        "budget": "spec.template.budgetSeconds",
    },
    "EpisodeSandbox": {
        **_IN_BOTH,
        "seed": "spec.seed",
        "image": "spec.image",
        "budget": "spec.budgetSeconds",
    },
}
# The field that a flag removes, since a resource cannot have both.
_DISPLACED = {"name": "generateName", "tasks": "tasksFrom"}


def apply(documents: list[Json], flags: Mapping[str, Any]) -> bool:
    """Changes the documents in place. False if no flag was given."""
    given = [flag for flag in _FIELDS["RolloutBatch"] if flags.get(flag) is not None]
    runnable = [document for document in documents if document["kind"] in _FIELDS]
    if given and len(runnable) != 1:
        raise RollcageError(
            f"{as_flag(given[0])} is for one batch or episode. The manifest has {len(runnable)}."
        )
    for flag in given:
        if (path := _FIELDS[runnable[0]["kind"]].get(flag)) is None:
            raise RollcageError(f"{as_flag(flag)} is for a RolloutBatch, not an EpisodeSandbox.")
        *outer, field = path.split(".")
        owner = runnable[0]
        for step in outer:
            if not isinstance(owner := owner.setdefault(step, {}), dict):
                raise RollcageError(f"The manifest's {step} must be an object, not {owner!r}.")
        owner.pop(_DISPLACED.get(flag, field), None)
        owner[field] = flags[flag]
    return bool(given)


def template_of(documents: list[Json]) -> Json:
    """The first batch's template. Empty if it is malformed, which is reported later."""
    spec = next((each.get("spec") for each in documents if each["kind"] == "RolloutBatch"), None)
    template = spec.get("template") if isinstance(spec, dict) else None
    return template if isinstance(template, dict) else {}
