"""For the tests of frameworks that drive their sandboxes and grade them."""

from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.results.rows import row
from tests.support import faults
from tests.support.lab import PATIENCE_SECONDS, until

RUNC = {"runtime_class_name": "runc"}
# gVisor dies whole at its memory limit, so EAT_MEMORY ends such a sandbox.
FRAGILE = {"runtime_class_name": "gvisor", "resources": {"memory": "128Mi"}}
EAT_MEMORY = "python -c \"held = [b'x' * 2**24 for _ in range(64)]\""
# Lasts until `evict_when_waiting` comes.
WAIT_FOR_EVICTION = "touch /tmp/waiting; sleep 600"


async def evict_when_waiting(lab, just_before=lambda: None, seconds=PATIENCE_SECONDS):
    async def waiting_pod():
        for pod in await lab.list(kinds.POD):
            probe = ("exec", pod["metadata"]["name"], "--", "test", "-e", "/tmp/waiting")
            if (await lab.kubectl(*probe, check=False)).returncode == 0:
                return pod
        return None

    pod = await until(waiting_pod, "a command to wait for its eviction", seconds)
    just_before()
    await faults.evict(lab.kube, pod)


async def rows_in(namespace=None):
    """Of the episodes on the cluster that $KUBECONFIG names, which may be a FakeCluster."""
    async with Kube(await Credentials.load()) as kube:
        return [row(each) for each in await kube.list(kinds.EPISODE, namespace or "default")]


async def verdicts(lab):
    """(outcome, reason) of each episode, oldest first."""
    episodes = sorted(
        await lab.list(kinds.EPISODE), key=lambda e: e["metadata"]["creationTimestamp"]
    )
    statuses = [await lab.verdict(episode) for episode in episodes]
    return [(status["outcome"], status.get("reason")) for status in statuses]
