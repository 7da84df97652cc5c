"""A batch's totals, and which of its episodes to create next."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import islice

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.batch import BatchPhase, BatchSpec, BatchStatus, DeletedEpisodes, Totals
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.verdicts import Outcome, Reason
from rollcage.rules.batch import groups, indexes
from rollcage.rules.conditions import with_condition
from rollcage.rules.store_keys import folder_of
from rollcage.rules.usage.spend_limits import LIMIT_REACHED
from rollcage.rules.views import is_deleting, label, owner_reference

# Leaves room in a 63-character label for the suffixes that make an episode's name unique.
_NAME_PREFIX_CHARACTERS = 44
_VANISHED: Json = {"outcome": Outcome.CANCELLED.value}


@dataclass(frozen=True)
class BatchPlan:
    status: BatchStatus
    create: list[int]
    revisit_in: float | None = None


def episode_name(batch: Json, spec: BatchSpec, index: int) -> str:
    """Part of the batch's UID keeps it apart from the episodes of an earlier namesake."""
    task, rollout = divmod(index, spec.width)
    prefix = batch["metadata"]["name"][:_NAME_PREFIX_CHARACTERS].rstrip("-.")
    return f"{prefix}-{batch['metadata']['uid'][:6]}-{task}-{rollout}"


def episode_index(episode: Json) -> int | None:
    index = label(episode, names.INDEX_LABEL) or ""
    return int(index) if index.isdecimal() else None


def episode_manifest(batch: Json, spec: BatchSpec, index: int) -> Json:
    task_index, rollout = divmod(index, spec.width)
    task = spec.tasks[task_index]
    step = None if spec.evaluation else spec.step
    digest = hashlib.sha256(json.dumps([spec.seed, step, task.id, rollout]).encode()).digest()
    finalizers = [names.CHECKPOINTS_FINALIZER] if spec.template.checkpoint else []
    client = label(batch, names.CLIENT_LABEL)
    seed = int.from_bytes(digest[:4]) >> 1  # 31 bits, which every generator accepts
    return {
        "apiVersion": names.API_VERSION,
        "kind": "EpisodeSandbox",
        "metadata": {
            "name": episode_name(batch, spec, index),
            "namespace": batch["metadata"]["namespace"],
            "labels": {
                **kueue_labels(batch),
                **({names.CLIENT_LABEL: client} if client else {}),
                names.BATCH_LABEL: batch["metadata"]["name"],
                names.EPISODE_LABEL: episode_name(batch, spec, index),
                names.INDEX_LABEL: str(index),
            },
            "annotations": {
                names.RESULTS_ANNOTATION: folder_of(batch),
                **({names.RUN_ANNOTATION: spec.run} if spec.run else {}),
                **({} if spec.step is None else {names.STEP_ANNOTATION: str(spec.step)}),
                **({names.STAGE_ANNOTATION: spec.stage} if spec.stage else {}),
                **({names.EVALUATION_ANNOTATION: "true"} if spec.evaluation else {}),
            },
            "ownerReferences": [owner_reference(batch)],
            "finalizers": [names.FINALIZER, *finalizers],
        },
        "spec": spec.sandbox_for(task) | {"taskId": task.id, "rollout": rollout, "seed": seed},
    }


def kueue_labels(obj: Json) -> dict[str, str]:
    labels = obj["metadata"].get("labels", {}).items()
    return {key: value for key, value in labels if key.startswith(names.KUEUE_LABEL_PREFIX)}


def deleted_indexes(status: BatchStatus) -> set[int]:
    return indexes.from_text(status.deleted.indexes) if status.deleted else set()


def unaccounted(status: BatchStatus, episodes: Mapping[int, Json]) -> set[int]:
    """Episodes that were created, and are now neither present nor counted as deleted."""
    return set(range(status.created)) - episodes.keys() - deleted_indexes(status)


def decide(
    spec: BatchSpec, status: BatchStatus, episodes: Mapping[int, Json], now: datetime, problem: str
) -> BatchPlan:
    """`unaccounted` episodes must have been read live. `problem` is why a creation failed."""
    deleted = deleted_indexes(status)
    present = {i: e for i, e in episodes.items() if i not in deleted and i < spec.episodes}
    leaving = dict.fromkeys(unaccounted(status, episodes), _VANISHED) | {
        i: e["status"] for i, e in present.items() if is_deleting(e) and "outcome" in e["status"]
    }
    gone, verdicts = status.deleted, groups.verdicts_of_deleted(status.to_json())
    if leaving:
        deleted |= leaving.keys()
        verdicts |= {i: bool(each.get("trainable")) for i, each in leaving.items()}
        totals = _add(gone or Totals(), list(leaving.values()))
        gone = DeletedEpisodes(**dict(totals), indexes=indexes.to_text(deleted))
        gone = gone.replace(trainable_indexes=indexes.to_text(i for i in deleted if verdicts[i]))
    staying = [episode["status"] for i, episode in present.items() if i not in leaving]
    totals = _add(gone or Totals(), staying)
    ended = ((i, e["status"]) for i, e in present.items() if "outcome" in e["status"])
    counts = groups.count(spec, verdicts | {i: bool(each.get("trainable")) for i, each in ended})
    started_at = status.started_at or (None if spec.hold else now)
    left, cut = groups.seconds_left(spec, started_at, now), status.cut
    if totals.finished < spec.episodes:
        cut = cut or groups.why_batch_is_cut(spec, counts, left)

    to_come = (i for i in range(spec.episodes) if i not in present and i not in deleted)
    room = (spec.parallelism or spec.episodes) - sum("outcome" not in each for each in staying)
    if cut or any(each.type == LIMIT_REACHED for each in status.conditions):
        room = spec.episodes  # they get no pods, only their verdicts
    next_indexes = list(islice(to_come, max(room, 1)))
    finished = totals.finished == spec.episodes
    unfinished = BatchPhase.HELD if spec.hold else BatchPhase.RUNNING
    phase = BatchPhase.FINISHED if finished else unfinished
    reason, message = phase.value, ""
    if finished:
        message = ", ".join(f"{count} {outcome}" for outcome, count in totals.outcomes.items())
    elif problem:
        reason, message = "EpisodeRefused", problem
    status = status.replace(
        **dict(totals),
        phase=phase,
        episodes=spec.episodes,
        ready=sum(each.get("phase") == EpisodePhase.READY for each in staying) if spec.hold else 0,
        created=next_indexes[0] if next_indexes else spec.episodes,
        deleted=gone,
        groups=counts,
        cut=cut,
        started_at=started_at,
        finished_at=now if finished else None,
        conditions=with_condition(status.conditions, "Complete", finished, reason, message, now),
    )
    return BatchPlan(status, next_indexes if room > 0 else [], None if cut else left)


def waiting_for_tasks(status: BatchStatus, message: str, now: datetime) -> BatchStatus:
    conditions = with_condition(status.conditions, "Complete", False, "NoTasks", message, now)
    return status.replace(conditions=conditions)


def refuse(status: BatchStatus, message: str, now: datetime) -> BatchStatus:
    """Complete, so that nobody waits for a batch that will never run."""
    reason = Reason.INVALID_SPEC.value
    conditions = with_condition(status.conditions, "Complete", True, reason, message, now)
    return status.replace(phase=BatchPhase.FAILED, finished_at=now, conditions=conditions)


def _add(base: Totals, statuses: Sequence[Json]) -> Totals:
    outcomes = Counter(base.outcomes) + Counter(s["outcome"] for s in statuses if "outcome" in s)
    rewards = [s["reward"] for s in statuses if s.get("trainable") and "reward" in s]
    rewarded = base.rewarded + len(rewards)
    mean = None
    if rewarded:
        # In floats, huge rewards would overflow the sum and stall the batch.
        total = sum(map(Decimal, rewards), Decimal(base.mean_reward or 0) * base.rewarded)
        mean = float(f"{total / rewarded:.12g}")
    return Totals(
        finished=outcomes.total(),
        trainable=base.trainable + sum(bool(s.get("trainable")) for s in statuses),
        rewarded=rewarded,
        mean_reward=mean,
        outcomes=dict(sorted(outcomes.items())),
        preemptions=base.preemptions + sum(s.get("preemptions", 0) for s in statuses),
        restarts=base.restarts + sum(s.get("restarts", 0) for s in statuses),
    )
