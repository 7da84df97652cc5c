"""Which nodes have which images, as far as their statuses and our pods tell."""

from collections import defaultdict

from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.pods.images import full_name
from rollcage.views.pods import Node, Pod

# A node's status lists only its 50 largest images, so what our pods ran is remembered too.
_REMEMBERED_FOR_A_NODE = 500
# The scheduler itself favours the nodes that have a widespread image.
_MAX_PREFERRED_NODES = 10


class NodeImages:
    """So that pods prefer the nodes that need no pull, and no image is pulled ahead twice."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._known: dict[str, dict[str, None]] = defaultdict(dict)
        cluster.nodes.listeners.append(self._on_node)
        cluster.pods.on_change(self._on_pod)

    def nodes_with(self, image: str) -> list[str]:
        name = full_name(image)
        return [node for node, images in self._known.items() if name in images]

    def preferred_for(self, image: str) -> list[str]:
        nodes = self.nodes_with(image)
        return nodes if len(nodes) <= min(_MAX_PREFERRED_NODES, len(self._nodes) - 1) else []

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new:
            for image in new.images:
                self._remember(new.name, image)
        elif old:
            self._known.pop(old.name, None)

    def _on_pod(self, pod: Pod) -> None:
        if pod.sandbox.image_id and pod.node and self._nodes.get(("", pod.node)):
            self._remember(pod.node, pod.image)

    def _remember(self, node: str, image: str) -> None:
        images = self._known[node]
        images.pop(name := full_name(image), None)
        images[name] = None
        if len(images) > _REMEMBERED_FOR_A_NODE:
            del images[next(iter(images))]
