"""What an attempt's stages have learned so far. It is lost with this process."""

from dataclasses import dataclass
from typing import IO


@dataclass
class Progress:
    output: bytes = b""
    # This process saw the sandbox before any policy had, so the next answer can be believed.
    untouched: bool = False
    workdir: str | None = None
    policy_started: bool = False
    # What is to be scored elsewhere, once it has been read, and whether the results store has it.
    submission: IO[bytes] | None = None
    submission_stored: bool = False
    pool_trouble: str = ""
