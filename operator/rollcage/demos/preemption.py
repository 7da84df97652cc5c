"""Has the real scheduler preempt one chosen pod."""

from rollcage.api import names
from rollcage.api.base import Json

PRIORITY_CLASS: Json = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "rollcage-demo-urgent"},
    "value": 1_000_000,
}


def preemptor(namespace: str, episode: str, pod_number: int, node: str) -> Json:
    """An urgent pod that must run on this node, and cannot while that pod is there.

    An episode's pods are numbered by its restarts plus its replacements.
    """
    hostname = "kubernetes.io/hostname"
    victim = {names.EPISODE_LABEL: episode, names.POD_NUMBER_LABEL: str(pod_number)}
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
