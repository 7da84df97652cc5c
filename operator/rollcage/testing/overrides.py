"""All that the operator does differently in a fake cluster."""

import contextlib
import math
from collections.abc import Iterator
from unittest import mock

from rollcage.controllers.results import collect
from rollcage.controllers.stages import grader
from rollcage.rules.episode import commands, state_machine


@contextlib.contextmanager
def operator_overrides() -> Iterator[None]:
    with (
        # No pause before a restart.
        mock.patch.object(state_machine, "_MAX_BACKOFF_SECONDS", 0),
        # A sandbox that says its budget is spent is believed, however little time has passed.
        mock.patch.object(commands, "_CLOCK_SLACK_SECONDS", math.inf),
        # A semaphore belongs to the first loop that waits for it, and each fake has its own loop.
        mock.patch.object(grader, "_judging", contextlib.nullcontext()),
        mock.patch.object(collect, "_repacking", contextlib.nullcontext()),
    ):
        yield
