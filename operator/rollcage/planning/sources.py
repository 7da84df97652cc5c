"""Merges flags, a manifest and a measured run into a plan's inputs, and notes each one's source."""

from typing import Any

from pydantic import ValidationError

from rollcage.api.base import Json, Model
from rollcage.api.resources.batch import RolloutBatch, Task
from rollcage.api.resources.verifier_pool import GPUVerifierPool
from rollcage.api.sandbox.spec import Capacity, Workload
from rollcage.errors import RollcageError
from rollcage.planning import files
from rollcage.planning.inputs import Inputs
from rollcage.text import as_flag

# Each input's value, and where it came from.
Found = dict[str, tuple[Any, str]]

SHARES = ("overhead", "pool_utilization", "trainable")


def check(options: Json) -> None:
    """Refuses options that cannot go together, or that would have no effect."""
    paths = [options["file"], options["rates"], *(options["measured"] or [])]
    if sum(str(path) == "-" for path in paths) > 1:
        raise RollcageError("Only one input can come from stdin.")
    if options["rates"] and options["gpu_hour_price"]:
        raise RollcageError("Give --rates or --gpu-hour-price, not both.")
    if options["offer"] is not None and not options["rates"]:
        raise RollcageError("--offer names an offer of a rate card, so it needs --rates.")
    if options["stage"] and options["budget"] is None and options["budget_gpu_hours"] is None:
        raise RollcageError("--stage needs --budget or --budget-gpu-hours.")


def gather(options: Json, manifest: list[Json] | None) -> tuple[Inputs, Json]:
    flags, measured = _from_flags(options), options["measured"]
    written = _from_manifest(manifest) if manifest else {}
    figures = files.measured(measured) if measured else {}
    seen = {name: (value, f"measured: {basis}") for name, (value, basis) in figures.items()}
    # The manifest is the work to come, but its budget is only a bound on a rollout's length.
    if "minutes" in seen:
        written.pop("minutes", None)
    found = seen | written | flags
    # The flag sizes the pool of CPU sandboxes, in place of the manifest.
    if written and "gpu_seconds" in flags and "pool_gpus" not in flags and not found["gpus"][0]:
        found.pop("pool_gpus", None)
    if manifest and "rollouts" not in found:
        raise RollcageError(
            "The batch's tasks come from tasksFrom, so their number is not known here. "
            "Give --rollouts (tasks x rollouts of each), or --measured."
        )
    if "minutes" not in found:
        why = "No measured episode ran to an end and has times. " if measured else ""
        raise RollcageError(f"{why}Say how long a rollout takes with --minutes.")
    if "pool_gpus" in found and found["pool_gpus"][0] is None:
        raise RollcageError(
            "The batch is scored by a GPUVerifierPool that is not in its manifest. "
            "Add it there, or give --pool-gpus."
        )
    try:
        inputs = Inputs.model_validate({name: value for name, (value, _) in found.items()})
    except ValidationError as error:
        raise RollcageError(_explain(error, found)) from None
    return inputs, {name: source for name, (_, source) in found.items()}


def describe(inputs: Inputs, sources: Json) -> Json:
    values = inputs.model_dump(exclude_none=True).items()
    return {key: {"value": value, "source": sources.get(key, "default")} for key, value in values}


def _explain(error: ValidationError, found: Found) -> str:
    lines = []
    for problem in error.errors():
        text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["loc"]:
            name = str(problem["loc"][0])
            source = found[name][1]
            given = "" if problem["type"] == "value_error" else f", not {problem['input']}"
            origin = "" if source == "flag" else f" (from {source})"
            text = f"{as_flag(name)}{origin}: {text}{given}"
        lines.append(text)
    return "\n".join(lines)


def _from_flags(options: Json) -> Found:
    given = {k: v for k, v in options.items() if k in Inputs.model_fields and v not in (None, [])}
    for name in given.keys() & SHARES:
        given[name] = _share(given[name], as_flag(name), whole_is_clear=name != "overhead")
    if "stage" in given:
        given["stage"] = _stages(given["stage"])
    return {name: (value, "flag") for name, value in given.items()}


def _share(text: str, name: str, whole_is_clear: bool = True) -> float:
    percent = text.rstrip().endswith("%")
    try:
        number = float(text.rstrip().removesuffix("%"))
    except ValueError:
        raise RollcageError(f"{name}: {text!r} is not a share, such as 25% or 0.25.") from None
    # 25 may be a percentage, and an overhead of 1.25 a multiplier.
    if not percent and (number > 1 or (number == 1 and not whole_is_clear)):
        raise RollcageError(f"{name}: {text!r} is ambiguous. Write a share as 25% or 0.25.")
    return number / 100 if percent else number


def _stages(texts: list[str]) -> dict[str, float]:
    stages = {}
    for text in texts:
        name, _, share = text.rpartition("=")
        if not name:
            raise RollcageError(f"--stage: {text!r} is not NAME=SHARE, such as training=50%.")
        if name in stages:
            raise RollcageError(f"--stage: {name!r} is repeated.")
        stages[name] = _share(share, "--stage")
    return stages


def _from_manifest(documents: list[Json]) -> Found:
    batches = [RolloutBatch.from_stored(d) for d in documents if d["kind"] == "RolloutBatch"]
    if len(batches) != 1:
        raise RollcageError(f"The manifest has {len(batches)} RolloutBatches. A plan takes one.")
    spec = batches[0].spec
    template, resources = spec.template, spec.template.resources
    on_demand = template.capacity is Capacity.ON_DEMAND
    values: Found = {
        "rollouts": (spec.episodes or None, "tasks x rolloutsPerTask"),
        "minutes": (template.budget_seconds / 60, "budgetSeconds, as if all of it were used"),
        "gpus": (resources.gpu, _named(resources, "gpu", "resources.gpu")),
        "cpu": (resources.cpu, "resources.cpu"),
        "memory": (resources.memory, "resources.memory"),
        "disk": (resources.disk, "resources.disk"),
        "parallelism": (spec.parallelism, "parallelism"),
        "max_restarts": (template.max_restarts, _named(template, "max_restarts", "maxRestarts")),
        "capacity": (template.capacity and ("OnDemand" if on_demand else "Spot"), "capacity"),
    }
    values = {name: pair for name, pair in values.items() if pair[0] is not None}
    tasks = spec.tasks or [Task(id="any")]  # those of `tasksFrom` are not known here
    rewards = (Workload.from_stored(spec.sandbox_for(task)).reward for task in tasks)
    scorers = (each for reward in rewards if reward for each in (reward.verifier, reward.fresh))
    if used := {scorer.pool for scorer in scorers if scorer and scorer.pool}:
        values["pool_gpus"] = (
            _pool_gpus(documents, used),
            "minReplicas (1 at least) x resources.gpu",
        )
    return {name: (value, f"manifest: {field}") for name, (value, field) in values.items()}


def _named(model: Model, field: str, path: str) -> str:
    return path if field in model.model_fields_set else f"the default of {path}"


def _pool_gpus(documents: list[Json], used: set[str]) -> int | None:
    """None if a pool is not among the documents."""
    pools = (GPUVerifierPool.from_stored(d) for d in documents if d["kind"] == "GPUVerifierPool")
    sizes = {p.metadata.name: max(p.spec.min_replicas, 1) * p.spec.resources.gpu for p in pools}
    return sum(sizes[name] for name in used) if used <= sizes.keys() else None
