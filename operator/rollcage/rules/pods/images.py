"""Names of images, and which to pull ahead."""

import functools
from collections.abc import Sequence

from rollcage.views.resources import Batch


@functools.lru_cache(4096)
def full_name(image: str) -> str:
    """As a node reports it, less the default registry's host."""
    first, slash, rest = image.partition("/")
    if slash and first.partition(".")[0] == "docker" and first.count(".") == 1:
        image = rest
    image = image.removeprefix("library/")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def upcoming(batch: Batch, of_tasks: Sequence[str | None]) -> list[str]:
    """The images of as many waiting episodes as run at once, then those of later steps."""
    rollouts = batch.rollouts_per_task + batch.extra_rollouts
    at_once = batch.parallelism or len(of_tasks) * rollouts
    begun = max(batch.status.created, at_once)
    first, last = (-(-episodes // rollouts) for episodes in (begun, begun + at_once))
    in_use, wanted = set(of_tasks[:first]), [*of_tasks[first:last], *batch.pre_pull]
    return [image for image in dict.fromkeys(wanted) if image and image not in in_use]
