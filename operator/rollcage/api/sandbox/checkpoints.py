"""What a sandbox saves of itself, and what another can start from."""

from typing import Annotated

from pydantic import Field

from rollcage.api.base import Model, ObjectName
from rollcage.api.sandbox.globs import Glob

# The checkpoint that `atEnd` takes.
END = "end"

_Globs = Annotated[list[Glob], Field(max_length=64)]


class Checkpoint(Model):
    paths: Annotated[_Globs, Field(min_length=1)]
    """Paths or globs to save. A restart runs `setup`, then makes these what they were."""
    exclude: _Globs | None = None
    """What is neither saved nor touched. A glob with no / matches at any depth."""
    every_seconds: Annotated[int, Field(ge=1, le=86_400)] | None = None
    """How often a `command` is saved. A trainer chooses the moments itself, by `box.checkpoint`."""
    notice_seconds: Annotated[int, Field(ge=0, le=600)] = 10
    """How long a pod that is being taken away may stay, for one more checkpoint."""
    max_mib: Annotated[int, Field(ge=1, le=4096)] = 256
    """No checkpoint is taken while the files are larger than this."""
    at_end: bool | None = None
    """Save once more when the policy ends with exit status 0, for others to start from."""


class StartFrom(Model):
    episode: ObjectName
    """An episode in the same namespace. It must exist for as long as an attempt may start."""
    checkpoint: Annotated[str, Field(pattern="^[a-z0-9][-a-z0-9]{0,62}$")] = END
    """What its `box.fork_point` gave, or `end` for `checkpoint.atEnd`, which is waited for."""
