"""Has the real scheduler preempt one chosen pod."""

from rollcage.api import names
from rollcage.api.base import Json

PRIORITY_CLASS: Json = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "rollcage-demo-urgent"},
    "value": 1_000_000,
}


def preemptor(namespace: str, episode: str, attempt: int, node: str) -> Json:
    """An urgent pod that must run on this node, and cannot while that attempt's pod is there."""
    hostname = "kubernetes.io/hostname"
    victim = {names.EPISODE_LABEL: episode, names.ATTEMPT_LABEL: str(attempt)}
    avoid = {"labelSelector": {"matchLabels": victim}, "topologyKey": hostname}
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
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "containers": [
                {"name": "urgent", "image": "localhost/rollcage-busybox:dev", "command": ["true"]}
            ],
        },
    }
