"""Which nodes have which images, as far as their statuses and our pods tell."""

from collections import defaultdict

from rollcage.api.base import Json
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.rules.pods.images import full_name
from rollcage.rules.views import Pod

# A node's status lists only its 50 largest images, so what our pods ran is remembered too.
_REMEMBERED_FOR_A_NODE = 500
# The scheduler itself favours the nodes that have a widespread image.
_MAX_PREFERRED_NODES = 10


class Images:
    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster[kinds.NODE]
        self._known: dict[str, dict[str, None]] = defaultdict(dict)
        cluster[kinds.NODE].listeners.append(self._on_node)
        cluster[kinds.POD].listeners.append(self._on_pod)

    def nodes_with(self, image: str) -> list[str]:
        name = full_name(image)
        return [node for node, images in self._known.items() if name in images]

    def preferred_for(self, image: str) -> list[str]:
        nodes = self.nodes_with(image)
        return nodes if len(nodes) <= min(_MAX_PREFERRED_NODES, len(self._nodes) - 1) else []

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        node = key_of(new or old or {})[1]
        if new is None:
            self._known.pop(node, None)
        for image in new["status"]["images"] if new else ():
            self._remember(node, image)

    def _on_pod(self, _: Json | None, new: Json | None) -> None:
        if (
            new
            and (pod := Pod(new)).sandbox.get("imageID")
            and self._nodes.get(("", pod.node or ""))
        ):
            self._remember(pod.node or "", pod.image)

    def _remember(self, node: str, image: str) -> None:
        images = self._known[node]
        images.pop(name := full_name(image), None)
        images[name] = None
        if len(images) > _REMEMBERED_FOR_A_NODE:
            del images[next(iter(images))]
