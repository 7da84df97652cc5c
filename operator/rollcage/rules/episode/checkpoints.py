"""What checkpoints do to an episode's attempts: what each inherits and loses, and when it ends."""

from dataclasses import dataclass
from datetime import datetime

from rollcage.api.resources.episode import Attempt
from rollcage.api.sandbox.spec import SandboxSpec
from rollcage.api.verdicts import Outcome
from rollcage.views.pods import NodeHealth, Pod


@dataclass(frozen=True)
class Resumed:
    key: str
    digest: str
    # None for a fork, which has a budget of its own.
    seconds: float | None


def with_resumed(attempt: Attempt, resumed: Resumed) -> Attempt:
    return attempt.replace(
        resumed_from=resumed.key, resumed_digest=resumed.digest, resumed_seconds=resumed.seconds
    )


def with_losses(attempts: list[Attempt]) -> list[Attempt]:
    """Each disrupted attempt has lost the time that the last attempt did not inherit."""
    inherited, counted = float("inf"), list[Attempt]()
    for attempt in reversed(attempts):
        began_with = attempt.resumed_seconds or 0
        if attempt.outcome is Outcome.DISRUPTED and attempt.started_at and attempt.ended_at:
            ran = (attempt.ended_at - attempt.started_at).total_seconds()
            kept = max(inherited - began_with, 0) if counted else 0
            attempt = attempt.replace(lost_seconds=round(max(ran - kept, 0), 3))
        # One that was lost before it started took nothing over, and let nothing go.
        if attempt.started_at or not counted:
            inherited = min(inherited, began_with)
        counted.append(attempt)
    return counted[::-1]


def notice_left(spec: SandboxSpec, pod: Pod | None, node: NodeHealth, now: datetime) -> float:
    """How long a pod that is being deleted may go on. It ends sooner once it has been saved."""
    if not (spec.checkpoint and pod and pod.grace_ends_at and pod.address and node.healthy):
        return 0
    # A second deletion can shorten the grace period, and 0 kills at once.
    since = pod.grace_seconds - (pod.grace_ends_at - now).total_seconds()
    return min(pod.grace_seconds, spec.checkpoint.notice_seconds) - max(since, 0)
