"""Prometheus metrics. Counters move only after the status write that they describe."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.usage import Usage
from rollcage.kube.cache import Cache
from rollcage.kube.queue import WorkQueue
from rollcage.views.resources import Episode

_SECONDS = (0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600)

EPISODES = Counter(
    "rollcage_episodes_total", "Episodes that have a verdict", ["namespace", "outcome", "reason"]
)
PREEMPTIONS = Counter(
    "rollcage_preemptions_total", "Pods that the cluster took away", ["namespace", "reason"]
)
RESTARTS = Counter("rollcage_restarts_total", "Attempts after an episode's first", ["namespace"])
START_SECONDS = Histogram(
    "rollcage_episode_start_seconds",
    "From a new pod's creation to the end of its setup",
    ["namespace"],
    buckets=_SECONDS,
)
DURATION_SECONDS = Histogram(
    "rollcage_episode_duration_seconds",
    "From an episode's creation to its verdict",
    ["namespace", "outcome"],
    buckets=_SECONDS,
)
# source: episodes (when each ends, with its graders), verifiers (replicas) or spares.
_USAGE = ["namespace", "source", "part"]
POD_SECONDS = Counter("rollcage_pod_seconds_total", "Seconds of pods", _USAGE)
CPU_SECONDS = Counter("rollcage_cpu_seconds_total", "Seconds of requested cores", _USAGE)
GPU_SECONDS = Counter("rollcage_gpu_seconds_total", "Seconds of whole GPUs", _USAGE)
ENERGY = Counter("rollcage_energy_joules_total", "Energy, measured or estimated", _USAGE)
COST = Counter("rollcage_cost_total", "By the rate card, with tax", [*_USAGE, "currency"])
SPEND_LIMITS = Counter(
    "rollcage_spend_limits_reached_total",
    "Batches that were stopped by a limit of the Batch, Stage or Run",
    ["namespace", "scope"],
)
UNSTORED = Gauge("rollcage_unstored_results", "Records and pods on their way to the results store")
PACED = Gauge("rollcage_paced_episodes", "Episodes that have no pod yet, under sandbox.maxStarting")
LEADER = Gauge("rollcage_leader", "1 in the replica that holds the lease")


def count_usage(namespace: str, source: str, usage: Usage) -> None:
    for part, used in usage.parts.items():
        labels = namespace, source, part
        POD_SECONDS.labels(*labels).inc(used.pod_seconds)
        CPU_SECONDS.labels(*labels).inc(used.cpu_seconds)
        GPU_SECONDS.labels(*labels).inc(used.gpu_seconds)
        ENERGY.labels(*labels).inc((used.energy_wh or 0) * 3600)
        if used.cost is not None:
            COST.labels(*labels, usage.currency).inc(used.cost)


class Backlog(Collector):
    """Read at each scrape, so it cannot drift."""

    def __init__(self, queues: Iterable[WorkQueue], episodes: Cache[Episode]) -> None:
        self._queues, self._episodes = list(queues), episodes

    def collect(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily(
            "rollcage_queue_depth", "Keys awaiting a worker", labels=["queue"]
        )
        errors = CounterMetricFamily(
            "rollcage_reconcile_errors_total", "Reconciles that failed", labels=["queue"]
        )
        for queue in self._queues:
            depth.add_metric([queue.name], len(queue))
            errors.add_metric([queue.name], queue.errors)
        active = GaugeMetricFamily(
            "rollcage_active_episodes", "Episodes with no verdict", labels=["namespace", "phase"]
        )
        phases = ((episode.namespace, episode.phase) for episode in self._episodes.all())
        for (namespace, phase), count in Tally(phases).items():
            if phase != EpisodePhase.FINISHED:
                active.add_metric([namespace, phase], count)
        yield from (depth, errors, active)
