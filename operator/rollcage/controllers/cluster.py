"""The operator's view of the cluster: a cache for each watched kind, and the way to the API."""

from collections.abc import Callable, Hashable
from datetime import UTC, datetime

from rollcage.api import names
from rollcage.api.base import Json, Model
from rollcage.api.settings import Settings
from rollcage.kube import kinds
from rollcage.kube.cache import Cache, Key
from rollcage.kube.client import Kube
from rollcage.kube.kinds import Kind
from rollcage.rules.views import controller_of


def now() -> datetime:
    return datetime.now(UTC)


def by_label(label: str) -> Callable[[Json], Hashable]:
    return lambda obj: (obj["metadata"]["namespace"], obj["metadata"].get("labels", {}).get(label))


def batch_key(episode: Json) -> Key:
    return episode["metadata"]["namespace"], controller_of(episode, "RolloutBatch").get("name", "")


class Cluster:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self.kube, self.settings = kube, settings
        self.caches: dict[Kind, Cache] = {
            kinds.BATCH: Cache(),
            kinds.EPISODE: Cache(batch=batch_key),
            kinds.POOL: Cache(),
            kinds.POD: Cache(
                episode=by_label(names.EPISODE_LABEL),
                pool=by_label(names.POOL_LABEL),
                node=lambda pod: pod["spec"].get("nodeName"),
            ),
            kinds.NODE: Cache(),
            kinds.DEPLOYMENT: Cache(),
            kinds.SERVICE: Cache(),
            kinds.EVENT: Cache(subject=lambda event: event["involvedObject"].get("uid")),
        }

    def __getitem__(self, kind: Kind) -> Cache:
        return self.caches[kind]

    def remember(self, obj: Json | None) -> None:
        """Takes in the answer to a write, so that the next reconcile does not act before it."""
        if obj:
            self[kinds.BY_NAME[obj["kind"]]].put(obj)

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

    async def write_status(self, obj: Json, status: Model) -> None:
        self.remember(await self.kube.write_status(obj, status.to_json()))

    async def remove_finalizer(self, obj: Json) -> None:
        if names.FINALIZER in obj["metadata"].get("finalizers", []):
            self.remember(await self.kube.remove_finalizer(obj, names.FINALIZER))
