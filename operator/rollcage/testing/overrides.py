"""All that the operator does differently in a fake cluster."""

import contextlib
import io
import math
from collections.abc import Iterator
from unittest import mock

from rollcage.agent_client import archives
from rollcage.controllers.episode import live_attempt
from rollcage.controllers.results import collect
from rollcage.controllers.stages import grader
from rollcage.results import checkpoint_format
from rollcage.rules.episode import commands, state_machine


@contextlib.contextmanager
def operator_overrides() -> Iterator[None]:
    with (
        # No pause before a restart.
        mock.patch.object(state_machine, "_MAX_BACKOFF_SECONDS", 0),
        # Nor for the last output of a preempted pod, which is dead at once.
        mock.patch.object(live_attempt, "_LAST_OUTPUT_SECONDS", 0),
        # A sandbox that says its budget is spent is believed, however little time has passed.
        mock.patch.object(commands, "_CLOCK_SLACK_SECONDS", math.inf),
        # A semaphore belongs to the first loop that waits for it, and each fake has its own loop.
        mock.patch.object(grader, "_judging", contextlib.nullcontext()),
        mock.patch.object(collect, "_repacking", contextlib.nullcontext()),
        # The operator leaves some temporary files for the garbage collector, or for its own exit,
        # to close. In a test's process each would be a ResourceWarning.
        mock.patch.object(archives, "spool", io.BytesIO),
        mock.patch.object(checkpoint_format, "spool", io.BytesIO),
    ):
        yield
