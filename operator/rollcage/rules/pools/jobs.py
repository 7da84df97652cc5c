"""An Exclusive pool's jobs. Each is an episode of its own, so each gets a new sandbox."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rollcage.api import names
from rollcage.api.resources.verifier_pool import PoolSpec, Tally
from rollcage.api.sandbox.spec import Resources, SandboxSpec
from rollcage.views.objects import Object
from rollcage.views.resources import Episode

# For copying files in and out, on top of the job's own limit.
COPY_SECONDS = 300
_DEFAULT_CHECK = ["nvidia-smi"]


def sandbox_for(pool: PoolSpec) -> SandboxSpec:
    return SandboxSpec(
        image=pool.image,
        runtime_class_name=pool.runtime_class_name,
        resources=Resources(**dict(pool.resources)),
        setup=pool.health_check or (None if pool.allow_cpu else _DEFAULT_CHECK),
        budget_seconds=COPY_SECONDS + pool.job_timeout_seconds,
        start_timeout_seconds=pool.start_timeout_seconds,
        pod_template=pool.pod_template,
    )


def setup_seconds(episode: Episode, spec: SandboxSpec) -> float:
    """A job's is its health check, which must be seen to hang before the start times out."""
    return spec.start_timeout_seconds / (10 if episode.is_job else 1)


def labels_for(pool: str, episode: Object) -> dict[str, str]:
    """Jobs take turns by batch. Those of all lone episodes share one turn."""
    return {names.JOB_LABEL: pool, names.TURN_LABEL: episode.label(names.BATCH_LABEL) or ""}


def tally_of(job: Episode) -> Tally:
    counts, ended = job.counts, job.is_finished and job.has_usage
    return Tally(uid=job.uid, preemptions=counts.preemptions, restarts=counts.restarts, ended=ended)


def turn_of(job: Episode) -> str:
    return job.label(names.TURN_LABEL) or ""


def next_to_run(
    waiting: Sequence[Episode], running: Sequence[Episode], last_served: Mapping[str, int]
) -> Episode:
    """A job that restarts, or else the oldest of the batch that has had the least."""
    in_use = Counter(map(turn_of, running))

    def place(job: Episode) -> tuple[object, ...]:
        turn, age = turn_of(job), (job.created_at, job.name)
        return not job.restarts, in_use[turn], last_served.get(turn, 0), age

    return min(waiting, key=place)
