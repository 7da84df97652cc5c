"""One GPU, as NVML sees it. A number that the driver did not give is absent, never 0."""

from rollcage.api.base import Model


class Gpu(Model):
    uuid: str
    """NVIDIA's id of the device."""
    name: str | None = None
    """Its product name."""
    healthy: bool = True
    """False if it is lost, needs a reset, or has had memory errors."""
    problem: str | None = None
    """Why it is not healthy."""
    utilization_percent: int | None = None
    """The share of recent time in which a kernel ran."""
    memory_used_bytes: int | None = None
    """Device memory in use."""
    memory_total_bytes: int | None = None
    """Device memory installed."""
    power_watts: float | None = None
    """Power draw."""
    energy_joules: float | None = None
    """Energy used since the reporting process first saw the GPU."""
    temperature_celsius: int | None = None
    """The temperature of the die."""

    def failed(self, problem: str) -> "Gpu":
        return Gpu(uuid=self.uuid, name=self.name, healthy=False, problem=problem)


class ReplicaReport(Model):
    """What a verifier says of its queue and its GPUs."""

    queued: int = 0
    served: int = 0
    gpus: list[Gpu] = []
    gpu_problem: str | None = None
