"""Servers of a test's own, in the cluster."""

import asyncio

from rollcage.kube import kinds
from tests.support.lab import BUSYBOX, manifest, sh

PORT = 9000


async def serve(lab, image, command, *names, port=80):
    """Gives a pod a Service of each name. Returns their addresses, once every node reaches them.

    That the pod is ready is not enough: each node's proxy learns of it later.
    """
    labels = {"app": names[0]}
    container = {"name": "server", "image": image, "command": command}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    await lab.create(manifest(kinds.POD, spec=spec), labels)
    spec = {"selector": labels, "ports": [{"port": port, "targetPort": PORT}]}
    made = [await lab.create(manifest(kinds.SERVICE, name, spec=spec)) for name in names]
    addresses = [service["spec"]["clusterIP"] for service in made]
    nodes = await lab.kube.list(kinds.NODE, None)
    await asyncio.gather(*(_reach(lab, node, addresses, port) for node in nodes))
    return addresses


async def _reach(lab, node, addresses, port):
    script = f"for each; do until nc -w 1 $each {port} -e true; do sleep 0.2; done; done"
    container = {"name": "client", "image": BUSYBOX, "command": [*sh(script), "sh", *addresses]}
    spec = {"containers": [container], "restartPolicy": "Never"}
    pod = await lab.create(manifest(kinds.POD, spec=spec | {"nodeName": node["metadata"]["name"]}))
    await lab.status_when(pod, phase="Succeeded")
