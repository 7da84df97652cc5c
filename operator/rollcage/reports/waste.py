"""Advice on what a run waits for, and on GPUs that it holds for nothing."""

from collections import defaultdict
from datetime import datetime

from rollcage.api.base import Json
from rollcage.reports import timelines, wording
from rollcage.reports.records import Batch, Episode, Run, episodes_of
from rollcage.reports.spending import HOUR, Spending

_FEWEST_EPISODES = 8
# Below this mean utilisation, a sandbox left its GPU idle.
_IDLE_PERCENT = 10
_TAIL_FROM = 0.9
_NOTABLE_SHARE = 0.25


def bottleneck(run: Run) -> Json:
    batches = run.training or run.batches
    finished = [e for e in episodes_of(batches) if e.outcome and e.started_at]
    seconds: dict[str, float] = defaultdict(float)
    for episode in finished:
        for span in timelines.spans(episode, run.read_at):
            if span.kind != timelines.HELD:
                seconds[span.kind] += span.seconds
    waits = _waits(run)
    facts = {**waits, "episode_seconds": dict(seconds), "tail_share": _tail_share(batches)}
    if len(finished) < _FEWEST_EPISODES or not (whole := sum(seconds.values())):
        message = f"{len(finished)} of the {_FEWEST_EPISODES} episodes that it takes have run."
        return {"bottleneck": None, "message": message, **facts}

    share = {kind: seconds[kind] / whole for kind in (*seconds, timelines.SCORING)}
    for_rollouts, for_trainer = waits["trainer_waited_seconds"], waits["rollouts_waited_seconds"]
    both = wording.duration(for_rollouts or 0), wording.duration(for_trainer or 0)
    evidence = {
        "log": "The trainer waited {} for rollouts, and they waited {} for it.",
        "gaps": "Episodes ran for {}, and none ran for {} between batches.",
        None: "One batch does not show the trainer's time.",
    }[waits["basis"]].format(*both)
    if waits["basis"] and (for_trainer or 0) > (for_rollouts or 0):
        found, remedy = "trainer", "More sandboxes would not help."
    else:
        found = "verifier" if share[timelines.SCORING] > 0.5 else "rollouts"
        parts = sorted(share.items(), key=lambda pair: -pair[1])
        listed = ", ".join(
            f"{wording.percent(part)} {kind}" for kind, part in parts if part >= 0.005
        )
        evidence += f" Episodes' time was {listed}."
        remedy = _remedy(found, share, facts["tail_share"])
    return {"bottleneck": found, "message": f"{evidence} {remedy}", **facts}


def _remedy(found: str, share: dict[str, float], tail: float | None) -> str:
    if found == "verifier":
        return "Give the pool more replicas, or make the grader quicker."
    if share.get(timelines.STARTING, 0) > 0.5:
        return "Start sandboxes ahead, with `client.steps` or a SandboxPool."
    if share.get(timelines.LOST, 0) > _NOTABLE_SHARE:
        return "On-demand capacity would lose less."
    if (tail or 0) > _NOTABLE_SHARE:
        return (
            f"The slowest tenth took {wording.percent(tail)} of the batches' time: cut stragglers."
        )
    return "Run more sandboxes at once, or overlap steps."


def _waits(run: Run) -> Json:
    names = ("trainer_waited_seconds", "rollouts_waited_seconds")
    logged = {name: run.logged(name) for name in names}
    if None not in logged.values():
        return {"basis": "log", **logged}
    if sum(bool(batch.episodes) for batch in run.training) < 2:
        return {"basis": None, **dict.fromkeys(names)}
    working = sorted(
        (start, episode.ended_at or run.read_at)
        for episode in episodes_of(run.batches)
        # A held sandbox is started while the trainer does something else.
        if (start := episode.started_at if _was_held(episode) else episode.created_at)
    )
    busy = gaps = 0.0
    until: datetime | None = None
    for start, end in working:
        until = until or start
        gaps += max((start - until).total_seconds(), 0)
        busy += max((end - max(start, until)).total_seconds(), 0)
        until = max(until, end)
    return {"basis": "gaps", **dict(zip(names, (busy, gaps), strict=True))}


def _was_held(episode: Episode) -> bool:
    return bool(episode.attempts and episode.attempts[0].ready_at)


def _tail_share(batches: list[Batch]) -> float | None:
    """Of the time from a batch's first start to its end, what passed after 90% had ended."""
    tail = whole = 0.0
    for batch in batches:
        starts = [start for episode in batch.episodes if (start := episode.started_at)]
        ends = sorted(end for e in batch.episodes if e.started_at and (end := e.ended_at))
        if batch.is_finished and len(ends) > 1:
            tail += (ends[-1] - ends[int(_TAIL_FROM * len(ends)) - 1]).total_seconds()
            whole += (ends[-1] - min(starts)).total_seconds()
    return tail / whole if whole > 0 else None


def idle_gpus(run: Run, spending: Spending) -> Json:
    with_gpus = [b for b in run.batches if b.summary.sandbox.get("resources", {}).get("gpu")]
    used = [e.usage for e in episodes_of(with_gpus) if e.usage and e.usage.total.gpu_seconds]
    read = [usage for usage in used if usage.gpu_utilization_percent is not None]
    idle = [u.total for u in read if (u.gpu_utilization_percent or 0) < _IDLE_PERCENT]
    wasted = spending.add(idle)
    facts = {
        "gpu_sandboxes": len(used),
        "measured": len(read),
        "idle": len(idle) if read else None,
        "idle_gpu_hours": wasted["gpu_hours"] if read else None,
        "idle_cost": wasted["cost"],
    }
    if not with_gpus:
        message = "No sandbox asked for a GPU."
    elif not read:
        hours = wording.number(sum(usage.total.gpu_seconds for usage in used) / HOUR)
        message = (
            f"{wording.count(len(used), 'sandbox', 'sandboxes')} held GPUs for {hours} hours, and "
            "NVML gave no reading of them. The chart's GPU monitor takes those."
        )
    elif not idle:
        message = f"All {len(read):,} measured sandboxes used their GPUs {_IDLE_PERCENT}% or more."
    else:
        cost = f" and {wording.money(wasted['cost'], spending.currency)}" if wasted["cost"] else ""
        message = (
            f"{len(idle):,} of {len(read):,} measured sandboxes used their GPUs under "
            f"{_IDLE_PERCENT}%, for {wording.number(wasted['gpu_hours'])} GPU hours{cost}. "
            "CPU sandboxes with a shared pool may cost less: see `rollcage plan --gpu-seconds`."
        )
    return {"message": message, **facts}
