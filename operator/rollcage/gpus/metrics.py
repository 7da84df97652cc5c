"""A reading as Prometheus metrics. What is unknown has no sample."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rollcage.gpus.readings import Reading

# Each is named after its field of Gpu.
_METRICS = {
    "healthy": (GaugeMetricFamily, "1 unless the GPU is lost or has had memory errors"),
    "utilization_percent": (GaugeMetricFamily, "Share of recent time in which a kernel ran"),
    "memory_used_bytes": (GaugeMetricFamily, "Device memory in use"),
    "memory_total_bytes": (GaugeMetricFamily, "Device memory installed"),
    "power_watts": (GaugeMetricFamily, "Power draw"),
    "energy_joules": (CounterMetricFamily, "Energy since this process first saw the GPU"),
    "temperature_celsius": (GaugeMetricFamily, "Temperature of the die"),
}


class GpuCollector(Collector):
    def __init__(self, latest: Callable[[], Reading]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        reading = self._latest()
        is_up = reading.gpu_problem is None
        yield GaugeMetricFamily("rollcage_gpu_nvml_up", "1 if NVML can list the GPUs", is_up)
        for field, (kind, meaning) in _METRICS.items():
            family = kind(f"rollcage_gpu_{field}", meaning, labels=["uuid", "name"])
            for gpu in reading.gpus:
                if (value := getattr(gpu, field)) is not None:
                    family.add_metric([gpu.uuid, gpu.name or ""], value)
            if family.samples:
                yield family
