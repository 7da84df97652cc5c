"""One look at the GPUs."""

from pydantic import Field

from rollcage.api.base import Model
from rollcage.api.gpus import Gpu


class Reading(Model):
    gpus: list[Gpu] = Field(default_factory=list)
    gpu_problem: str | None = None
    """Why the list is empty or may be incomplete."""
