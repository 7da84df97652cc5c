"""One look at the GPUs. A number that the driver did not give is None, never 0."""

from pydantic import Field

from rollcage.api.base import Model


class Gpu(Model):
    uuid: str
    name: str | None = None
    healthy: bool = True
    problem: str | None = None
    utilization_percent: int | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    energy_joules: float | None = None
    """Since this process first saw the GPU."""
    temperature_celsius: int | None = None

    def failed(self, problem: str) -> "Gpu":
        return Gpu(uuid=self.uuid, name=self.name, healthy=False, problem=problem)


class Reading(Model):
    gpus: list[Gpu] = Field(default_factory=list)
    gpu_problem: str | None = None
    """Why the list is empty or may be incomplete."""
