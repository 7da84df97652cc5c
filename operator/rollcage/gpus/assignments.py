"""Which episode has which GPU, from the kubelet's own record of the devices that it handed out."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rollcage.api import names
from rollcage.views.pods import Pod


def gpus_by_pod(checkpoint: bytes) -> dict[str, list[str]]:
    """UUIDs by pod UID. The record keeps pods that have ended, until the next allocation."""
    found: dict[str, list[str]] = {}
    for entry in json.loads(checkpoint)["Data"]["PodDeviceEntries"] or []:
        if entry["ResourceName"] == names.GPU_RESOURCE:
            ids = (each for on_one_node in entry["DeviceIDs"].values() for each in on_one_node)
            # A time-sliced GPU is handed out as UUID::N.
            found.setdefault(entry["PodUID"], []).extend(each.partition("::")[0] for each in ids)
    return found


class Assignments(Collector):
    def __init__(self, checkpoint: Path, pods: Callable[[], list[Pod]]) -> None:
        self._checkpoint, self._pods = checkpoint, pods

    def collect(self) -> Iterator[Metric]:
        try:
            gpus = gpus_by_pod(self._checkpoint.read_bytes())
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            gpus = None
        meaning = "1 if the kubelet's record of devices can be read"
        yield GaugeMetricFamily("rollcage_gpu_assignments_up", meaning, gpus is not None)
        family = GaugeMetricFamily(
            "rollcage_gpu_assignment",
            "1 for each GPU that a sandbox has",
            labels=["uuid", "sandbox_namespace", "batch", "episode"],
        )
        for pod in (pod for pod in self._pods() if not pod.terminal):
            owners = (pod.label(name) or "" for name in (names.BATCH_LABEL, names.EPISODE_LABEL))
            who = [pod.namespace, *owners]
            for uuid in dict.fromkeys((gpus or {}).get(pod.uid, [])):
                family.add_metric([uuid, *who], 1)
        yield family
