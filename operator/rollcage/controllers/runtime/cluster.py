"""The operator's view of the cluster: a cache for each watched kind, and the way to the API."""

from collections.abc import Callable, Hashable

from rollcage.api import names
from rollcage.api.base import Json, Model
from rollcage.api.settings import Settings
from rollcage.clock import WallClock, utc_now
from rollcage.controllers.runtime.trimming import trimmed
from rollcage.kube import kinds
from rollcage.kube.cache import Cache, Key, key_of
from rollcage.kube.client import ApiError, Kube
from rollcage.kube.kinds import Kind
from rollcage.rules.pools import verifier_pool
from rollcage.rules.usage import spend_limits
from rollcage.rules.views import (
    Node,
    Pod,
    annotation,
    controller_of,
    has_finalizer,
    is_deleting,
    label,
)


def by_label(name: str) -> Callable[[Json], Hashable]:
    return lambda obj: (obj["metadata"]["namespace"], label(obj, name))


def lease_key(obj: Json) -> Hashable:
    return obj["metadata"]["namespace"], annotation(obj, names.LEASE_ANNOTATION)


def graded_key(grader: Json) -> Key:
    return grader["metadata"]["namespace"], controller_of(grader, "EpisodeSandbox").get("name", "")


def _pool_that_is_needed(episode: Json) -> Hashable:
    is_over = "outcome" in episode["status"]
    return episode["metadata"]["namespace"], None if is_over else verifier_pool.named_by(episode)


def batch_key(episode: Json) -> Key:
    return episode["metadata"]["namespace"], controller_of(episode, "RolloutBatch").get("name", "")


def group_key(episode: Json) -> Hashable:
    batch = controller_of(episode, "RolloutBatch").get("uid")
    return batch and (batch, episode["spec"].get("taskId"))


class Cluster:
    def __init__(self, kube: Kube, settings: Settings, now: WallClock = utc_now) -> None:
        self.kube, self.settings, self.now = kube, settings, now
        self.caches: dict[Kind, Cache] = {
            kinds.BATCH: Cache(
                lease=lease_key,
                run=lambda b: (key_of(b)[0], b["spec"].get("run")),
                open=lambda b: None if "finishedAt" in b["status"] else key_of(b)[0],
            ),
            kinds.RUN: Cache(run=lambda run: (key_of(run)[0], spend_limits.run_of(run))),
            kinds.EPISODE: Cache(
                batch=batch_key,
                group=group_key,
                graded=graded_key,
                lease=lease_key,
                job=by_label(names.JOB_LABEL),
                scored_by=_pool_that_is_needed,
                reason=lambda e: (e["metadata"]["namespace"], e["status"].get("reason")),
            ),
            kinds.LEASE: Cache(),
            kinds.SANDBOX_POOL: Cache(),
            kinds.POOL: Cache(namespace=lambda pool: key_of(pool)[0]),
            kinds.POD: Cache(
                episode=by_label(names.EPISODE_LABEL),
                pool=by_label(names.POOL_LABEL),
                batch=by_label(names.BATCH_LABEL),
                spare=by_label(names.SPARE_LABEL),
                claimed=by_label(names.CLAIMED_LABEL),
                shape=by_label(names.SHAPE_LABEL),
                quarantined=by_label(names.QUARANTINE_LABEL),
                pull=by_label(names.PULL_LABEL),
                node=lambda pod: pod["spec"].get("nodeName"),
            ),
            kinds.NODE: Cache(),
            kinds.SERVICE: Cache(),
            kinds.EVENT: Cache(subject=lambda event: event["involvedObject"].get("uid")),
        }

    def __getitem__(self, kind: Kind) -> Cache:
        return self.caches[kind]

    def scopes(self, kind: Kind) -> list[str | None]:
        """The namespaces to list that kind in. None is all of them."""
        return self.settings.scopes if kind.namespaced else [None]

    def remember(self, obj: Json | None) -> None:
        """Takes in the answer to a write, so that the next reconcile does not act before it."""
        if obj:
            kind = kinds.BY_NAME[obj["kind"]]
            self[kind].put(trimmed(kind, obj))

    async def read_live(self, kind: Kind, key: Key) -> Json | None:
        self.remember(obj := await self.kube.get(kind, *key))
        return obj

    async def find(self, kind: Kind, key: Key, uid: str | None = None) -> Json | None:
        """From the cache. But an object is called missing only after a live read."""

        def is_it(obj: Json | None) -> bool:
            return obj is not None and uid in (None, obj["metadata"]["uid"])

        obj = self[kind].get(key)
        if not is_it(obj):
            obj = await self.read_live(kind, key)
        return obj if is_it(obj) else None

    def is_on_healthy_node(self, pod: Pod) -> bool:
        return not pod.node or Node.of(self[kinds.NODE].get(("", pod.node))).healthy

    async def create_once(self, manifest: Json) -> Json:
        """Whatever has that name afterwards."""
        try:
            self.remember(obj := await self.kube.create(manifest))
        except ApiError as error:
            kind, is_there = kinds.BY_NAME[manifest["kind"]], error.reason == "AlreadyExists"
            if not is_there or not (found := await self.read_live(kind, key_of(manifest))):
                raise
            return found
        return obj

    async def write_status(self, obj: Json, status: Model) -> None:
        self.remember(await self.kube.write_status(obj, status.to_json()))

    async def add_finalizer(self, obj: Json, name: str) -> None:
        metadata = obj["metadata"]
        guarded = {"resourceVersion": metadata["resourceVersion"]}
        patch = {"finalizers": [*metadata.get("finalizers", []), name], **guarded}
        self.remember(await self.kube.merge(obj, {"metadata": patch}))

    async def remove_finalizer(self, obj: Json, name: str = names.FINALIZER) -> None:
        if has_finalizer(obj, name):
            self.remember(await self.kube.remove_finalizer(obj, name))

    async def let_go(self, pod: Pod) -> None:
        """Deletes a pod whose end has been counted."""
        if not self.is_on_healthy_node(pod):  # no kubelet will confirm that it has stopped
            await self.kube.delete(pod.json, gracePeriodSeconds=0)
        elif not is_deleting(pod.json):
            await self.kube.delete(pod.json)
        await self.remove_finalizer(pod.json)
