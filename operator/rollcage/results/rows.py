"""One flat record for each episode."""

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.rules.pods.pod_template import short_hash
from rollcage.rules.store_keys import folder_of
from rollcage.views.fields import condition, controller_of
from rollcage.views.resources import Episode

FORMAT_VERSION = 1


def row(episode: Json) -> Json:
    metadata, spec, status = episode["metadata"], episode["spec"], episode["status"]
    view = Episode(episode)
    step = view.annotation(names.STEP_ANNOTATION) or ""
    complete = condition(episode, "Complete") if "outcome" in status else {}
    return {
        "version": FORMAT_VERSION,
        "run": view.annotation(names.RUN_ANNOTATION),
        "step": int(step) if step.isdecimal() else None,
        "stage": view.annotation(names.STAGE_ANNOTATION),
        "evaluation": view.annotation(names.EVALUATION_ANNOTATION) == "true",
        "batch": view.label(names.BATCH_LABEL),
        "index": view.index,
        "episode": metadata["name"],
        "task": spec.get("taskId", metadata["name"]),
        "rollout": spec["rollout"],
        "seed": spec["seed"],
        "phase": status["phase"],
        "outcome": status.get("outcome"),
        "reason": status.get("reason"),
        "message": status.get("message"),
        # The API server stores 1.0 as 1.
        "reward": float(status["reward"]) if "reward" in status else None,
        "rewards": {name: float(value) for name, value in status.get("rewards", {}).items()},
        "tests": status.get("tests"),
        "trainable": view.counts.trainable,
        "preemptions": status["preemptions"],
        "restarts": status["restarts"],
        "replacements": status.get("replacements", 0),
        "createdAt": metadata["creationTimestamp"],
        "finishedAt": complete.get("lastTransitionTime"),
        # The same for every rollout of a task.
        "specHash": short_hash({k: v for k, v in spec.items() if k not in ("rollout", "seed")}),
        "folder": folder_of(view),
        "usage": view.read_usage(),
        "attempts": status.get("attempts", []),
    }


async def rows_of(kube: Kube, owner: Json) -> list[Json]:
    """The rows of a batch, in the order of its tasks, or the one row of a lone episode."""
    if owner["kind"] == kinds.EPISODE.name:
        return [row(owner)]
    metadata = owner["metadata"]
    selector = f"{names.BATCH_LABEL}={metadata['name']}"
    listed = await kube.list(kinds.EPISODE, metadata["namespace"], labelSelector=selector)
    own = (e for e in listed if controller_of(e, owner["kind"]).get("uid") == metadata["uid"])
    return [row(episode) for episode in sorted(own, key=lambda e: Episode(e).index or 0)]
