"""What preemptions cost, if they come at random and a rollout then starts from nothing.

`exposure` is the number of preemptions expected in the time that one rollout takes.
"""

import math

# Beyond this, fewer than one attempt in 20,000 finishes.
MAX_EXPOSURE = 10
_BISECTIONS = 60


def time_factor(exposure: float) -> float:
    """Time paid for each finished rollout, as a multiple of its length, whatever maxRestarts is."""
    return math.expm1(exposure) / exposure if exposure else 1


def disrupted_share(exposure: float, max_restarts: int) -> float:
    """The share of episodes whose every attempt is preempted."""
    return (-math.expm1(-exposure)) ** (max_restarts + 1)


def exposure_at(factor: float) -> float | None:
    """The inverse of `time_factor`. None if it is beyond MAX_EXPOSURE."""
    if factor <= 1:
        return 0
    if factor > time_factor(MAX_EXPOSURE):
        return None
    low, high = 0.0, float(MAX_EXPOSURE)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if time_factor(middle) < factor else (low, middle)
    return high
