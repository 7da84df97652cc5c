"""Status conditions."""

from datetime import datetime

from rollcage.api.base import Condition
from rollcage.rules.endings import shorten_message


def with_condition(
    conditions: list[Condition], kind: str, holds: bool, reason: str, message: str, now: datetime
) -> list[Condition]:
    """Sets one condition. Its time moves only when its status does."""
    by_type = {condition.type: condition for condition in conditions}
    new = Condition(
        type=kind,
        status="True" if holds else "False",
        reason=reason,
        message=shorten_message(message) or "",
        last_transition_time=now.replace(microsecond=0),
    )
    if (old := by_type.get(kind)) and old.status == new.status:
        new = new.replace(last_transition_time=old.last_transition_time)
    return list((by_type | {kind: new}).values())
