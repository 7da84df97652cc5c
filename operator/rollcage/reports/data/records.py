"""What is known of a run, as a report needs it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, AliasPath, AwareDatetime, Field

from rollcage.api.base import Json, Model
from rollcage.api.rates import FormatVersion
from rollcage.api.resources.batch import BatchStatus
from rollcage.api.usage import Amounts, Usage
from rollcage.api.verdicts import Reason
from rollcage.planning.measured import Row
from rollcage.reports.data.log import Entry

# A policy can write any finite reward. Sums and squares of these stay finite.
_LARGEST_REWARD = 1e100


def _bounded(reward: float) -> float:
    return max(-_LARGEST_REWARD, min(reward, _LARGEST_REWARD))


class EpisodeUsage(Model):
    total: Amounts = Amounts()
    gpu_utilization_percent: float | None = None
    gpu_sampled_seconds: float | None = None


class Episode(Row):
    index: int | None = None
    task: str
    rollout: int = 0
    reward: Annotated[float, AfterValidator(_bounded)] | None = None
    restarts: int = 0
    created_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    usage: EpisodeUsage | None = None

    @property
    def score(self) -> float | None:
        return self.reward if self.trainable else None

    @property
    def started_at(self) -> datetime | None:
        return next((each.started_at for each in self.attempts if each.started_at), None)

    @property
    def ended_at(self) -> datetime | None:
        if self.outcome is None:
            return None
        return (self.attempts[-1].ended_at if self.attempts else None) or self.finished_at


class _Spec(Model):
    step: int | None = None
    stage: str | None = None
    evaluation: bool | None = None
    seed: int = 0


class Batch(Model):
    """The record that results/summaries.py writes, and the episodes that were read for it."""

    version: FormatVersion = 1
    rollcage_version: str | None = None
    folder: str
    name: str = Field(validation_alias=AliasPath("metadata", "name"))
    created_at: AwareDatetime = Field(validation_alias=AliasPath("metadata", "creationTimestamp"))
    spec: _Spec = _Spec()
    sandbox: Json = Field(default_factory=dict)
    # In each sandbox.
    gpus: int = Field(default=0, validation_alias=AliasPath("sandbox", "resources", "gpu"))
    status: BatchStatus = BatchStatus()

    episodes: list[Episode] = Field(default_factory=list)
    # The batch's own, or its episodes' if its end is not known.
    usages: list[Usage] = Field(default_factory=list)

    @property
    def is_evaluation(self) -> bool:
        return bool(self.spec.evaluation)

    @cached_property
    def is_finished(self) -> bool:
        """Also true just after the last verdict, before the status says so."""
        status, verdicts = self.status, sum(bool(e.outcome) for e in self.episodes)
        return status.finished_at is not None or 0 < status.episodes <= verdicts

    @cached_property
    def is_withdrawn(self) -> bool:
        """Given up before any episode began, as a prefetched step is when its trainer stops."""
        given_up = (Reason.REQUESTED, Reason.LEASE_EXPIRED)
        unused = (e.reason in given_up and not e.started_at for e in self.episodes)
        return bool(self.episodes) and self.is_finished and all(unused)

    @cached_property
    def ended_at(self) -> datetime:
        """The time of its last verdict so far."""
        ends = [end for episode in self.episodes if (end := episode.ended_at)]
        return max(ends, default=self.status.finished_at or self.created_at)


@dataclass(frozen=True)
class Journal:
    """The commands that a trainer ran in an episode's last attempt."""

    batch: Batch
    episode: Episode
    commands: int
    seconds: float


@dataclass
class Sample:
    """The commands of a random sample of episodes, since reading them all would be slow."""

    # Of those drawn, only the episodes that a trainer drove, and whose commands are stored.
    journals: list[Journal] = field(default_factory=list)
    drawn: int = 0
    out_of: int = 0

    def scaled_up(self, amount: float) -> float:
        return amount * self.out_of / max(self.drawn, 1)


@dataclass
class Run:
    name: str
    namespace: str
    read_at: datetime
    # Oldest first.
    batches: list[Batch]
    log: list[Entry]
    sample: Sample = field(default_factory=Sample)
    gpu_sample: Sample = field(default_factory=Sample)

    @property
    def attempted(self) -> list[Batch]:
        return [batch for batch in self.batches if not batch.is_withdrawn]

    @property
    def training(self) -> list[Batch]:
        return [batch for batch in self.attempted if not batch.is_evaluation]

    def logged(self, amount: str) -> float | None:
        values = [value for entry in self.log if (value := getattr(entry, amount)) is not None]
        return sum(values) if values else None


def episodes_of(batches: list[Batch]) -> list[Episode]:
    return [episode for batch in batches for episode in batch.episodes]
