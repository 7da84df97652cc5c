"""Names of images, and which to pull ahead."""

import functools

from rollcage.api.base import Json


@functools.lru_cache(4096)
def full_name(image: str) -> str:
    """As a node reports it, less the default registry's host."""
    first, slash, rest = image.partition("/")
    if slash and first.partition(".")[0] == "docker" and first.count(".") == 1:
        image = rest
    image = image.removeprefix("library/")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def upcoming(spec: Json, status: Json) -> list[str]:
    """A batch's: those of as many waiting episodes as run at once, then those of later steps."""
    default, rollouts = spec["template"].get("image"), spec["rolloutsPerTask"]
    tasks, rollouts = spec.get("tasks", []), rollouts + spec.get("spareRolloutsPerTask", 0)
    at_once = spec.get("parallelism") or len(tasks) * rollouts
    begun = max(status["created"], at_once)
    first, last = (-(-episodes // rollouts) for episodes in (begun, begun + at_once))
    in_use = {task.get("image", default) for task in tasks[:first]}
    soon = [] if "finishedAt" in status else tasks[first:last]
    wanted = [*(task.get("image", default) for task in soon), *spec.get("prePull", [])]
    return [image for image in dict.fromkeys(wanted) if image not in in_use]
