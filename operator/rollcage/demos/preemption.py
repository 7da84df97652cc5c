"""Has the real scheduler preempt one chosen pod."""

from rollcage.api import names
from rollcage.api.base import Json

PRIORITY_CLASS: Json = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "rollcage-demo-urgent"},
    "value": 1_000_000,
}


def preemptor(namespace: str, episode: str, node: str) -> Json:
    """An urgent pod that must run on this node, and cannot while the episode's pod is there."""
    hostname = "kubernetes.io/hostname"
    avoid = {
        "labelSelector": {"matchLabels": {names.EPISODE_LABEL: episode}},
        "topologyKey": hostname,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "urgent-", "namespace": namespace},
        "spec": {
            "priorityClassName": PRIORITY_CLASS["metadata"]["name"],
            "nodeSelector": {hostname: node},
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [avoid]}
            },
            "restartPolicy": "Never",
            "containers": [
                {"name": "urgent", "image": "localhost/rollcage-busybox:dev", "command": ["true"]}
            ],
        },
    }
