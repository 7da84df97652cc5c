"""Keeps the pods that start at once within the chart's `sandbox.maxStarting`.

Pods that share too few cores all start late, and then starve each other's graders. Started a few at
a time they take no longer in all, and an episode that waits here has no clock running.

The line is only in memory. A new leader counts the pods that it finds, and forms the line again.
"""

import asyncio
import math
from collections.abc import Callable, Hashable

from rollcage.api import names
from rollcage.clock import monotonic
from rollcage.controllers.runtime import metrics
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.pods.starting import Wait, counts_as_starting
from rollcage.views.objects import Key
from rollcage.views.pods import Pod
from rollcage.views.resources import Episode

# A turn that is not used, because its episode's reconcile keeps failing, passes on.
_TURN_KEPT_SECONDS = 10
# For turns that end by time alone.
_LOOK_AGAIN_SECONDS = 1
# Saying that it waits costs a write. But the SDK takes a silent lone episode for one that no
# operator serves.
_SILENT_SECONDS = 60
_PACED = Wait(
    "Paced", "other pods are starting, and the chart's sandbox.maxStarting allows no more"
)


class Pacer:
    """At the limit, waiting episodes start round-robin across batches. `wake` tells each when."""

    def __init__(self, cluster: Cluster, wake: Callable[[Key], None]) -> None:
        self._now, self._wake = cluster.now, wake
        self._pods, self._limit = cluster.pods, cluster.settings.sandbox.max_starting
        # The lines are served in rotation, from the first.
        self._lines: dict[Hashable, dict[Key, None]] = {}
        self._line_of: dict[Key, Hashable] = {}
        self._silent_until: dict[Key, float] = {}
        self._called_at: dict[Key, float] = {}
        self._starting: dict[Key, Pod] = {}
        self._timer: asyncio.TimerHandle | None = None
        if self._limit:
            self._pods.listeners.append(self._on_pod)

    def must_wait(self, episode: Episode) -> bool:
        """If so it has joined a line. If not, `leave` must follow the creation of its pod."""
        if not self._limit or episode.is_job:  # a job's GPU would stand idle
            return False
        key = episode.key
        if key not in self._called_at and key not in self._line_of:
            # A restart is already late, so it does not wait behind the rest of its batch.
            line = key[0], episode.label(names.BATCH_LABEL), bool(episode.restarts)
            self._lines.setdefault(line, {})[key] = None
            self._line_of[key] = line
            if not episode.label(names.BATCH_LABEL):
                self._silent_until[key] = monotonic() + _SILENT_SECONDS
            self._call_next(present=key)
        return key not in self._called_at

    def reason_to_report(self, key: Key) -> Wait | None:
        return _PACED if monotonic() >= self._silent_until.get(key, math.inf) else None

    def leave(self, key: Key) -> None:
        """Gives up an episode's place or its turn, if it has either."""
        if key in self._line_of or key in self._called_at:
            self._take_out_of_line(key)
            self._called_at.pop(key, None)
            self._call_next()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and counts_as_starting(new, self._now()):
            self._starting[new.key] = new
        elif old and self._starting.pop(old.key, None):
            self._call_next()

    def _take_out_of_line(self, key: Key) -> None:
        self._silent_until.pop(key, None)
        if line := self._line_of.pop(key, None):
            del self._lines[line][key]
            if not self._lines[line]:
                del self._lines[line]

    def _call_next(self, present: Key | None = None) -> None:
        while self._lines and len(self._starting) + len(self._called_at) < self._limit:
            line = next(iter(self._lines))
            self._lines[line] = self._lines.pop(line)
            self._take_out_of_line(key := next(iter(self._lines[line])))
            self._called_at[key] = monotonic()
            if key != present:
                self._wake(key)
        metrics.PACED.set(len(self._line_of))
        if (self._lines or self._called_at) and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, self._expire)

    def _expire(self) -> None:
        self._timer, oldest = None, monotonic() - _TURN_KEPT_SECONDS
        self._called_at = {key: at for key, at in self._called_at.items() if at > oldest}
        self._starting = {
            k: pod for k, pod in self._starting.items() if counts_as_starting(pod, self._now())
        }
        self._call_next()
        for key, until in self._silent_until.items():
            if 0 < until <= monotonic():
                self._silent_until[key] = 0
                self._wake(key)
