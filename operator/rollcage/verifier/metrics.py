"""The server's Prometheus metrics."""

from collections.abc import Callable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from rollcage.gpus.metrics import GpuCollector
from rollcage.gpus.readings import Reading
from rollcage.verifier.encoding import Tokens


class Metrics:
    def __init__(self, queued: Callable[[], int], gpus: Callable[[], Reading]) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(GpuCollector(gpus))
        Gauge(
            "rollcage_verifier_queue_depth", "Requests accepted and unanswered", registry=registry
        ).set_function(queued)
        self.requests = Counter(
            "rollcage_verifier_requests_total", "Answers of /classify", ["code"], registry=registry
        )
        self._sizes = Histogram(
            "rollcage_verifier_batch_size",
            "Texts in a scored batch",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self._tokens = Counter(
            "rollcage_verifier_tokens_total", "Tokens scored", ["kind"], registry=registry
        )

    def count_batch(self, texts: Sequence[Tokens]) -> None:
        lengths = [len(text) for text in texts]
        self._sizes.observe(len(lengths))
        self._tokens.labels("text").inc(sum(lengths))
        self._tokens.labels("padding").inc(max(lengths) * len(lengths) - sum(lengths))
