"""Has the real scheduler preempt one chosen pod."""

from rollcage.api import names
from rollcage.api.base import Json

PRIORITY_CLASS: Json = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "rollcage-demo-urgent"},
    "value": 1_000_000,
}


def preemptor(pod: Json) -> Json:
    """An urgent pod that must run on this sandbox pod's node, and cannot while it is there."""
    hostname, labels = "kubernetes.io/hostname", pod["metadata"]["labels"]
    victim = {name: labels[name] for name in (names.EPISODE_LABEL, names.POD_NUMBER_LABEL)}
    avoid = {"labelSelector": {"matchLabels": victim}, "topologyKey": hostname}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "urgent-", "namespace": pod["metadata"]["namespace"]},
        "spec": {
            "priorityClassName": PRIORITY_CLASS["metadata"]["name"],
            "nodeSelector": {hostname: pod["spec"]["nodeName"]},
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
