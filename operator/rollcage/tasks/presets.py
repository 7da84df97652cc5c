"""Data sets whose rows are tasks as they are."""

from collections.abc import Callable

from rollcage.api.base import Json
from rollcage.errors import InvalidSpec
from rollcage.tasks import swe_bench

# From a row and the batch's template to a task. Raises ValueError, for the caller to say where.
Preset = Callable[[Json, Json], Json]

_PRESETS: dict[str, Preset] = {"swe-bench": swe_bench.task}


def named(name: str) -> Preset:
    if name not in _PRESETS:
        raise InvalidSpec(f"{name!r} is not a preset. There is {', '.join(_PRESETS)}.")
    return _PRESETS[name]
