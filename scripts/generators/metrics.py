"""The reference of the metrics, from the collectors that serve them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prometheus_client import REGISTRY
from prometheus_client.registry import Collector

from rollcage.api.gpus import Gpu
from rollcage.controllers.runtime import metrics as operator
from rollcage.gpus.assignments import Assignments
from rollcage.gpus.metrics import GpuCollector
from rollcage.gpus.readings import Reading
from rollcage.kube.cache import Cache
from rollcage.verifier.metrics import Metrics as VerifierMetrics

from . import Files, notice, row

_INTRODUCTION = """# Metrics

[Operations](../admin/operations.md#monitoring) shows how to scrape them, and lists the alerts.
"""
_SECTIONS = {
    "The operator": (
        "Each replica serves `/metrics` on port 8080. Counters move in the leader only, and start\n"
        "again with each process. The resources' statuses hold the exact counts. `source` is\n"
        "`episodes`, `verifiers` or `spares`, and [Costs](../guides/costs.md) explains each `part`."
    ),
    "Verifiers": "Each replica of `engine: transformers` serves `/metrics` on port 8000.",
    "GPUs": (
        "Those replicas serve these for their own GPUs, and the GPU monitor for every GPU of its\n"
        "node. A number that the driver does not give is left out."
    ),
    "The GPU monitor": (
        "It serves `/metrics` on port 8080, with [these two](../admin/gpus.md#metrics) too."
    ),
}


class Described(NamedTuple):
    name: str
    type: str
    labels: tuple[str, ...]
    meaning: str


def catalogue() -> dict[str, list[Described]]:
    """Every metric, by the section that lists it."""
    numbers = dict.fromkeys(Gpu.model_fields.keys() - {"uuid", "name", "healthy", "problem"}, 0)
    gpus = list(_describe(GpuCollector(lambda: Reading(gpus=[Gpu(uuid="", **numbers)]))))
    verifier = _describe(*VerifierMetrics(int, Reading).registry._collector_to_names)
    found = (
        [*_describe(*REGISTRY._collector_to_names, operator.Backlog([], Cache()))],
        [metric for metric in verifier if metric not in gpus],
        gpus,
        [*_describe(Assignments(Path(), list))],
    )
    return dict(zip(_SECTIONS, found, strict=True))


def generated() -> Files:
    lines = [f"<!-- {notice('the collectors in operator/rollcage')} -->\n\n{_INTRODUCTION}"]
    for section, metrics in catalogue().items():
        lines.append(f"## {section}\n\n{_SECTIONS[section]}\n")
        lines.append("| metric | type | labels | meaning |\n| --- | --- | --- | --- |")
        for name, kind, labels, meaning in metrics:
            lines.append(row(f"`{name}`", kind, ", ".join(f"`{n}`" for n in labels), meaning))
        lines.append("")
    yield "docs/reference/metrics.md", "\n".join(lines)


def _describe(*collectors: Collector) -> Iterator[Described]:
    """prometheus_client has no public way to the labels of a metric that has no sample yet."""
    for collector in collectors:
        for family in collector.collect():
            if family.name.startswith("rollcage_"):
                name = family.name + "_total" * (family.type == "counter")
                labels = getattr(collector, "_labelnames", None) or getattr(
                    family, "_labelnames", ()
                )
                yield Described(name, family.type, tuple(labels), family.documentation)
