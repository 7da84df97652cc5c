"""RolloutBatch: one training step, of tasks x rollouts."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from rollcage.api.base import Conditions, Json, Model, Resource, rule, unchanged, with_rules
from rollcage.api.episode import Seed, TaskId
from rollcage.api.sandbox import Image, SandboxSpec, Ttl, Workload, what_is_missing
from rollcage.api.usage import SpendLimit, UncheckedUsage, Usage

MAX_TASKS = 10_000
MAX_EPISODES = 100_000
_TOO_MANY = f"tasks x rolloutsPerTask may be {MAX_EPISODES} at most"
_MERGED_BY_KEY = ("env", "secretEnv", "files")


class BatchPhase(StrEnum):
    PENDING = "Pending"
    HELD = "Held"
    RUNNING = "Running"
    FINISHED = "Finished"
    FAILED = "Failed"


class Task(Workload):
    id: TaskId
    """Any text, unique in the batch. The sandbox sees it as $ROLLCAGE_TASK_ID."""


def _has_scorer(owner: str) -> str:
    return f"has({owner}.reward) && (has({owner}.reward.command) || has({owner}.reward.verifier))"


class BatchSpec(Model):
    """The step's tasks. Only `parallelism`, `hold`, `prePull` and the TTL can be changed."""

    model_config = with_rules(
        rule(
            "has(self.template.image) || self.tasks.all(t, has(t.image))",
            "is required, unless every task has its own",
            "template.image",
        ),
        rule("oldSelf.hold || !self.hold", "a released batch cannot be held again", "hold"),
        rule(
            f"{_has_scorer('self.template')} || self.tasks.all(t, {_has_scorer('t')} || "
            "!has(t.reward) && !has(self.template.reward))",
            "needs one of command and verifier, here or in each task",
            "template.reward",
        ),
        rule(f"size(self.tasks) * self.rolloutsPerTask <= {MAX_EPISODES}", _TOO_MANY),
        *unchanged("run", "step", "stage", "evaluation"),
        *unchanged("seed", "rolloutsPerTask", "tasks", "template"),
        # Lists with keys are equal in any order, but an episode's index depends on it.
        rule(
            "self.tasks.map(t, t.id) == oldSelf.tasks.map(t, t.id)", "cannot be reordered", "tasks"
        ),
    )

    run: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The training run that this step belongs to."""
    step: Annotated[int, Field(ge=0)] | None = None
    """The step's number in that run."""
    stage: Annotated[str, Field(min_length=1, max_length=64)] | None = None
    """The part of the run that pays for it, such as debug, screening or final."""
    evaluation: bool | None = None
    """Its episodes have the same seeds at every step, and stay out of the training curves."""
    seed: Seed = 0
    """Each episode's seed is derived from this, `step`, its task's id and its rollout."""
    rollouts_per_task: Annotated[int, Field(ge=1, le=4096)] = 1
    """Episodes for each task."""
    parallelism: Annotated[int, Field(ge=1)] | None = None
    """The most episodes that are unfinished at once. All of them if omitted."""
    hold: bool = False
    """Start and set up the sandboxes, and keep them Ready with their budgets unspent until this
    is set to false."""
    pre_pull: Annotated[list[Image], Field(max_length=1024)] | None = None
    """Images of later steps, each to be pulled on one node while this batch runs."""
    spend_limit: SpendLimit | None = None
    """Once the batch has used this much, its unfinished episodes end as Cancelled/SpendLimit. It
    can be changed until then."""
    ttl_seconds_after_finished: Ttl | None = None
    """Delete the batch and its episodes this long after it has finished, but not before their
    results have been stored."""
    tasks: Annotated[
        list[Task],
        Field(
            min_length=1,
            max_length=MAX_TASKS,
            json_schema_extra={
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["id"],
            },
        ),
    ]
    """What differs from the template for each task. Its `env`, `secretEnv`, `files` and `reward`
    are merged with the template's, key by key. Its `image`, `filesFrom`, `setup` and `command`
    replace the template's. Other fields belong in the template."""
    template: SandboxSpec = SandboxSpec()
    """The spec of each episode: an EpisodeSandbox's, without `taskId`, `rollout` and `seed`."""

    @property
    def episodes(self) -> int:
        return len(self.tasks) * self.rollouts_per_task

    def sandbox_for(self, task: Task) -> Json:
        own = task.to_json()
        del own["id"]
        return _override(self.template.to_json(), own)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        task_id, count = Counter(task.id for task in self.tasks).most_common(1)[0]
        if count > 1:
            raise ValueError(f"tasks: the id {task_id!r} is used {count} times")
        if self.episodes > MAX_EPISODES:
            raise ValueError(_TOO_MANY)
        for task in self.tasks:
            if missing := what_is_missing(Workload.from_stored(self.sandbox_for(task))):
                raise ValueError(f"task {task.id!r}: {missing}, in the task or the template")
        return self


def _override(template: Json, own: Json) -> Json:
    merged = template | own
    if "verifier" in own and "command" not in own:
        merged.pop("command", None)
        merged.pop("fresh", None)
    if "command" in own and "verifier" not in own:
        merged.pop("verifier", None)
    for field in template.keys() & own.keys():
        if field in _MERGED_BY_KEY:
            merged[field] = template[field] | own[field]
        elif field == "reward":
            merged[field] = _override(template[field], own[field])
    return merged


class Totals(Model):
    finished: int = 0
    """Episodes with a verdict."""
    trainable: int = 0
    """Episodes whose verdict may be trained on."""
    rewarded: int = 0
    """Trainable episodes that have a number."""
    mean_reward: float | None = None
    """The mean over those. Other episodes are left out, not counted as 0."""
    outcomes: dict[str, int] = {}
    """Episodes by outcome."""
    preemptions: int = 0
    """Pods that the cluster took away."""
    restarts: int = 0
    """Attempts after each episode's first."""


class DeletedEpisodes(Totals):
    indexes: str = ""
    """Their indexes, as ranges: 1,4-6."""
    usage: UncheckedUsage | None = None
    """What they used."""


class BatchStatus(Totals):
    """The step's totals. Each episode has its own verdict."""

    phase: BatchPhase = BatchPhase.PENDING
    """Finished once every episode has a verdict. Failed if the spec cannot be run."""
    episodes: int = 0
    """Tasks x rolloutsPerTask."""
    ready: int = 0
    """Held episodes whose sandboxes are set up."""
    created: int = 0
    """Episodes with a lower index have been created, and never will be again."""
    deleted: DeletedEpisodes | None = None
    """The share of the totals that comes from episodes deleted before the batch finished."""
    usage: Usage | None = None
    """What its episodes used, and its share of the Model pools that scored them."""
    finished_at: datetime | None = None
    """When the batch finished. Its totals do not change after that."""
    conditions: Conditions = []
    """Complete: there is nothing more to wait for. Stored: the results store has it all."""


class RolloutBatch(Resource):
    """One training step: each task is rolled out several times, each in a fresh sandbox."""

    plural: ClassVar[str] = "rolloutbatches"
    short_name: ClassVar[str] = "rbatch"
    columns: ClassVar[list[tuple[str, str, str]]] = [
        ("Phase", "string", ".status.phase"),
        ("Episodes", "integer", ".status.episodes"),
        ("Ready+", "integer", ".status.ready"),
        ("Finished", "integer", ".status.finished"),
        ("Trainable", "integer", ".status.trainable"),
        ("Mean Reward", "number", ".status.meanReward"),
        ("Preemptions", "integer", ".status.preemptions"),
        ("Restarts", "integer", ".status.restarts"),
        ("Run+", "string", ".spec.run"),
        ("Step+", "integer", ".spec.step"),
        ("Message+", "string", '.status.conditions[?(@.type=="Complete")].message'),
    ]

    spec: BatchSpec
    status: BatchStatus = BatchStatus()
