"""What a sandbox saves of itself, and what another can start from."""

from typing import Annotated

from pydantic import Field

from rollcage.api.base import Model, ObjectName
from rollcage.api.sandbox.globs import Globs

# The checkpoint that `atEnd` takes.
END = "end"


class Checkpoint(Model):
    paths: Annotated[Globs, Field(min_length=1)]
    """Paths or globs to save. A restart runs `setup`, and then restores them."""
    exclude: Globs | None = None
    """Paths that are neither saved nor restored. A glob with no / matches at any depth."""
    every_seconds: Annotated[int, Field(ge=1, le=86_400)] | None = None
    """How often to save while `command` runs. A trainer calls `box.checkpoint` instead."""
    notice_seconds: Annotated[int, Field(ge=0, le=600)] = 10
    """The grace period of a preempted or evicted pod, in which one more checkpoint is taken."""
    max_mib: Annotated[int, Field(ge=1, le=4096)] = 256
    """No checkpoint is taken while the files are larger than this."""
    at_end: bool | None = None
    """Save once more when the policy ends with exit status 0, for others to start from."""


class StartFrom(Model):
    episode: ObjectName
    """An episode in the same namespace. It must exist for as long as an attempt may start."""
    checkpoint: Annotated[str, Field(pattern="^[a-z0-9][-a-z0-9]{0,62}$")] = END
    """A name from its `box.fork_point`, or `end` to wait for its `checkpoint.atEnd`."""
