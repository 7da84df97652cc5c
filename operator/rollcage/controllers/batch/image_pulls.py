"""Pulls the images of a batch's upcoming tasks, each with a pod that ends as soon as it starts.

It is only a head start. An image that cannot be pulled fails the episodes that need it, later.
"""

from collections.abc import Callable

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.sandbox.spec import Resources, SandboxSpec
from rollcage.controllers.services import Services
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.queue import WorkQueue
from rollcage.rules.episode.endings import CannotStart, Ending
from rollcage.rules.pods import sandbox_pod
from rollcage.rules.pods.images import upcoming
from rollcage.rules.pods.pod_template import short_hash
from rollcage.rules.pods.starting import obstacle
from rollcage.rules.views import Pod, is_deleting, label, owner_reference

_PULLS_AT_ONCE = 8
_PULL_SECONDS = 1800
_COALESCE_SECONDS = 0.5
_SMALL = Resources(cpu="10m", memory="128Mi", disk="16Mi")


class PullController:
    def __init__(self, services: Services, images_of: Callable[[Key], list[str | None]]) -> None:
        self.queue = WorkQueue("pulls")
        self._cluster = cluster = services.cluster
        self._launcher, self._events = services.launcher, services.events
        self._images, self._images_of = services.images, images_of
        self._tried: dict[Key, set[str]] = {}
        self.queue.follow(cluster[kinds.BATCH], _COALESCE_SECONDS)
        cluster[kinds.POD].listeners.append(self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if batch := label(pod := new or old or {}, names.PULL_LABEL):
            self.queue.add((key_of(pod)[0], batch), _COALESCE_SECONDS)

    async def reconcile(self, key: Key) -> None:
        batch, pulling = self._cluster[kinds.BATCH].get(key), 0
        for pod in map(Pod, self._cluster[kinds.POD].where("pull", key)):
            failure = (
                found if isinstance(found := obstacle(pod, self._cluster.now()), Ending) else None
            )
            if not (pod.terminal or failure):
                pulling += 1
            elif not is_deleting(pod.json):
                await self._cluster.kube.delete(pod.json)
                if failure and batch:
                    self._events.emit(batch, "PrePullFailed", failure.message, warning=True)
        if batch is None or is_deleting(batch):
            self._tried.pop(key, None)
            return
        tried = self._tried.setdefault(key, set())
        wanted = upcoming(batch["spec"], batch["status"], self._images_of(key))
        missing = [i for i in wanted if i not in tried and not self._images.nodes_with(i)]
        for image in missing[: max(_PULLS_AT_ONCE - pulling, 0)]:
            try:
                await self._pull(batch, image)
            except (ApiError, CannotStart, ValidationError) as error:
                self._events.emit(batch, "PrePullFailed", str(error), warning=True)
            tried.add(image)

    async def _pull(self, batch: Json, image: str) -> None:
        namespace, name = key_of(batch)
        template = SandboxSpec.from_stored(batch["spec"]["template"])
        spec = template.replace(image=image, resources=_SMALL, entrypoint=None, agent_in_image=None)
        suffix = short_hash({batch["metadata"]["uid"]: image})
        metadata = {
            "name": f"{name[:40].rstrip('-.')}-pull-{suffix}",
            "namespace": namespace,
            "labels": {names.PULL_LABEL: name},
            "ownerReferences": [owner_reference(batch)],
        }
        blueprint = await self._launcher.blueprint(batch, spec)
        pod = await self._launcher.manifest(blueprint, metadata, _PULL_SECONDS)
        await self._cluster.create_once(sandbox_pod.only_pulling(pod))
