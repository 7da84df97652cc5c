"""What an attempt's stages have learned so far. It is lost with this process."""

import asyncio
from dataclasses import dataclass, field
from typing import IO

from rollcage.api.resources.episode import Submission
from rollcage.api.sandbox.network import EgressChange
from rollcage.clock import Stopwatch
from rollcage.results.journal import Journal


@dataclass
class Progress:
    output: bytes = b""
    journal: Journal | None = None
    # This process saw the sandbox before any policy had, so the next answer can be believed.
    untouched: bool = False
    workdir: str | None = None
    policy_started: bool = False
    # What is to be scored elsewhere: its summary, and its content until the results store has it.
    submission: Submission | None = None
    unstored_submission: IO[bytes] | None = None
    submission_stored: bool = False
    pool_trouble: str = ""
    # Time spent on sharing a setup, which its start time-out leaves out.
    sharing: Stopwatch = field(default_factory=Stopwatch)
    # Its trainer's calls of `set_egress`: those that wait, the newest, and the last one's answer.
    egress_changes: asyncio.Queue[EgressChange] = field(default_factory=asyncio.Queue)
    egress_asked: int = 0
    egress_answer: tuple[int, str | None] | None = None
