"""Rollcage's own resources.

The properties here are cheap, and never fail. A whole spec is read only by the controller that owns
it, which can report one that is invalid.
"""

import contextlib
import json
import math
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchStatus
from rollcage.api.resources.episode import Attempt, EpisodeSpec, EpisodeStatus
from rollcage.api.resources.run import RunSpec, RunStatus
from rollcage.api.resources.verifier_pool import Mode, PoolSpec, PoolStatus
from rollcage.api.resources.warm_pool import WarmPoolSpec, WarmPoolStatus
from rollcage.api.sandbox.network import EgressChange
from rollcage.api.usage import SpendLimit
from rollcage.views.objects import Key, Object, with_shared_texts

STORED = "Stored"
LIMIT_REACHED = "SpendLimitReached"


class Counts(NamedTuple):
    """What an episode adds to its batch's totals."""

    outcome: str | None = None
    trainable: bool = False
    reward: float | None = None
    preemptions: int = 0
    restarts: int = 0


class Finishing(Object):
    """An episode or a batch: it finishes, is stored, and is deleted after its TTL."""

    __slots__ = ("_spec", "_status")

    def __init__(self, json: Json) -> None:
        super().__init__(json)
        self._spec: Json = json["spec"]
        self._status: Json = json["status"]

    @property
    def is_stored(self) -> bool:
        """Storing is over. The condition is False if something could not be kept."""
        return bool(self.condition(STORED).status)

    @property
    def is_released(self) -> bool:
        """It is being deleted, and nothing more of it will be stored."""
        return self.is_deleting and not self.has_finalizer(names.STORED_FINALIZER)

    @property
    def is_held(self) -> bool:
        return bool(self._spec.get("hold"))

    @property
    def lease_key(self) -> Key:
        """Of the SDK client with which it ends. The name is empty if there is none."""
        return self.namespace, self.annotation(names.LEASE_ANNOTATION) or ""

    def ttl_left(self, now: datetime) -> float | None:
        if (ttl := self._spec.get("ttlSecondsAfterFinished")) is None:
            return None
        exact = self._status.get("finishedAt")
        finished_at = datetime.fromisoformat(exact) if exact else self.condition("Complete").since
        return float(ttl - (now - (finished_at or now)).total_seconds())


class Episode(Finishing):
    __slots__ = ()

    @classmethod
    def compact(cls, obj: Json) -> Self:
        """For a cache of thousands. Its usage takes a third of the memory as text."""
        if isinstance(usage := obj["status"].get("usage"), dict):
            text = json.dumps(usage, separators=(",", ":"))
            obj = obj | {"status": obj["status"] | {"usage": text}}
        return cls(with_shared_texts(obj))

    def read_spec(self) -> EpisodeSpec:
        return EpisodeSpec.from_stored(self._spec)

    def read_status(self) -> EpisodeStatus:
        return EpisodeStatus.from_stored(self._status)

    def read_last_attempt(self) -> Attempt | None:
        return Attempt.from_stored(self._last_attempt) if self._last_attempt else None

    def read_usage(self) -> Json | None:
        found = self._status.get("usage")
        usage: Json | None = json.loads(found) if isinstance(found, str) else found
        return usage

    def from_trainer(self, annotation: str) -> float | None:
        """The number in an ATTEMPT:NUMBER annotation, if that is about the current attempt."""
        attempt, _, text = (self.annotation(annotation) or "").partition(":")
        with contextlib.suppress(ValueError):
            if attempt == str(self.restarts) and math.isfinite(number := float(text)):
                return number
        return None

    @property
    def times_out_at(self) -> datetime | None:
        """If its trainer has set a time-out, and its policy has started."""
        seconds = self.from_trainer(names.TIMEOUT_ANNOTATION)
        if seconds is None or not (started := self._last_attempt.get("startedAt")):
            return None
        return datetime.fromisoformat(started) + timedelta(seconds=min(max(seconds, 0), 2**31))

    def read_egress_change(self) -> EgressChange | None:
        """Its trainer's newest, if that is about the current attempt."""
        with contextlib.suppress(ValueError):
            if text := self.annotation(names.EGRESS_ANNOTATION):
                change = EgressChange.model_validate_json(text)
                return change if change.attempt == self.restarts else None
        return None

    @property
    def phase(self) -> str:
        return str(self._status["phase"])

    @property
    def reason(self) -> str | None:
        return self._status.get("reason")

    @property
    def is_finished(self) -> bool:
        return "outcome" in self._status

    @property
    def has_usage(self) -> bool:
        return "usage" in self._status

    @property
    def counts(self) -> Counts:
        get = self._status.get
        verdict = get("outcome"), get("trainable", False), get("reward")
        return Counts(*verdict, get("preemptions", 0), self.restarts)

    @property
    def restarts(self) -> int:
        return int(self._status.get("restarts", 0))

    @property
    def pod_number(self) -> int:
        """Of the pod that it uses, or is about to get. Each new pod has the next number."""
        return self.restarts + int(self._status.get("replacements", 0))

    @property
    def pod_uid(self) -> str | None:
        """Of its last attempt's pod, once that has been stored."""
        return self._last_attempt.get("podUid")

    @property
    def has_stored_submission(self) -> bool:
        return bool(self._last_attempt.get("submissionStored"))

    @property
    def index(self) -> int | None:
        """Its place in its batch."""
        text = self.label(names.INDEX_LABEL) or ""
        return int(text) if text.isdecimal() else None

    @property
    def run(self) -> str:
        """Its own or its batch's, or else empty. A grader or a job has none: its episode counts."""
        return self._place_in_run("run", names.RUN_ANNOTATION) or ""

    @property
    def step(self) -> int | None:
        text = self._place_in_run("step", names.STEP_ANNOTATION) or ""
        return int(text) if text.isdecimal() else None

    @property
    def stage(self) -> str | None:
        return self._place_in_run("stage", names.STAGE_ANNOTATION)

    @property
    def is_evaluation(self) -> bool:
        return (
            self._spec.get("evaluation") or self.annotation(names.EVALUATION_ANNOTATION) == "true"
        )

    @property
    def run_key(self) -> Key:
        return self.namespace, self.run

    @property
    def is_lone_in_run(self) -> bool:
        """It names its run itself, so no batch counts it there."""
        return "run" in self._spec and not self.batch_key[1]

    @property
    def is_uncounted(self) -> bool:
        """A lone episode whose last figure is not known to be in its run's ledger."""
        return self.is_lone_in_run and self.has_finalizer()

    def _place_in_run(self, field: str, annotation: str) -> str | None:
        """A lone episode's is in its spec. A batch gives its episodes annotations."""
        return str(self._spec[field]) if field in self._spec else self.annotation(annotation)

    @property
    def batch_key(self) -> Key:
        return self.namespace, self.owner("RolloutBatch").name

    @property
    def group_key(self) -> tuple[str, str | None]:
        return self.owner("RolloutBatch").uid, self._spec.get("taskId")

    @property
    def graded_key(self) -> Key:
        """Of the episode that this one grades, for `reward.fresh`."""
        return self.namespace, self.owner("EpisodeSandbox").name

    @property
    def is_grader(self) -> bool:
        return bool(self.graded_key[1])

    @property
    def is_job(self) -> bool:
        return bool(self.label(names.JOB_LABEL))

    @property
    def is_driven(self) -> bool:
        """A trainer acts in it from outside."""
        return "command" not in self._spec

    @property
    def budget_seconds(self) -> int:
        return int(self._spec["budgetSeconds"])

    @property
    def has_checkpoints(self) -> bool:
        return "checkpoint" in self._spec

    @property
    def artifacts(self) -> list[str]:
        return list(self._spec.get("artifacts", ()))

    @property
    def is_scored_elsewhere(self) -> bool:
        return bool(self._spec.get("reward", {}).keys() & {"fresh", "verifier"})

    @property
    def is_scored_by_a_model(self) -> bool:
        return "verifier" in self._spec.get("reward", {})

    @property
    def scoring_pool(self) -> str | None:
        reward = self._spec.get("reward", {})
        name: str | None = (reward.get("verifier") or reward.get("fresh") or {}).get("pool")
        return name

    @property
    def _last_attempt(self) -> Json:
        attempts: list[Json] = self._status.get("attempts") or [{}]
        return attempts[-1]


class Batch(Finishing):
    def __init__(self, json: Json) -> None:
        super().__init__(json)
        get = self._spec.get
        self.run: str = get("run", "")
        self.stage: str | None = get("stage")
        self.rollouts_per_task: int = get("rolloutsPerTask", 1)
        self.extra_rollouts: int = get("spareRolloutsPerTask", 0)
        # It cuts a group's rollouts once that group is whole, or never can be.
        self.cuts_groups = bool(self._spec.keys() & {"spareRolloutsPerTask", "minTasks"})
        self.parallelism: int | None = get("parallelism")
        self.pre_pull: list[str] = get("prePull", [])
        self.is_finished = "finishedAt" in self._status

    @cached_property
    def status(self) -> BatchStatus:
        return BatchStatus.from_stored(self._status)

    @cached_property
    def spend_limit(self) -> SpendLimit | None:
        limit = self._spec.get("spendLimit")
        return SpendLimit.from_stored(limit) if limit else None

    @property
    def is_active(self) -> bool:
        return not self.is_finished and not self.is_released

    @property
    def is_ending_its_episodes(self) -> bool:
        """It is being deleted, but not with --cascade=orphan."""
        return self.is_deleting and not self.has_finalizer("orphan")

    @property
    def run_key(self) -> Key:
        return self.namespace, self.run

    @property
    def why_limit_reached(self) -> str:
        return self.condition(LIMIT_REACHED).message


class Run(Object):
    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.from_stored(self.json["spec"])

    @cached_property
    def status(self) -> RunStatus:
        return RunStatus.from_stored(self.json["status"])

    @property
    def run_key(self) -> Key:
        """As a batch's `run` names it."""
        return self.namespace, self.json["spec"].get("run") or self.name


class VerifierPool(Object):
    def read_spec(self) -> PoolSpec:
        return PoolSpec.from_stored(self.json["spec"])

    @cached_property
    def status(self) -> PoolStatus:
        return PoolStatus.from_stored(self.json["status"])

    @cached_property
    def ended_uids(self) -> set[str]:
        """Of the replicas and jobs that it has counted for good."""
        return {tally.uid for tally in self.status.counted if tally.ended}

    @property
    def serves_model(self) -> bool:
        return bool(self.json["spec"]["mode"] == Mode.MODEL)


class WarmPool(Object):
    def read_spec(self) -> WarmPoolSpec:
        return WarmPoolSpec.from_stored(self.json["spec"])

    @cached_property
    def status(self) -> WarmPoolStatus:
        return WarmPoolStatus.from_stored(self.json["status"])

    @property
    def wanted(self) -> int:
        return int(self.json["spec"]["replicas"])
