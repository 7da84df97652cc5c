"""Has the real scheduler preempt a sandbox, to show what follows. No trainer needs this."""

import asyncio

from rollcage.api import names
from rollcage.demos import preemption
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials


def preempt(box, namespace):
    asyncio.run(_preempt(box, namespace))


async def _preempt(box, namespace):
    credentials = await Credentials.load()
    namespace = namespace or credentials.namespace
    async with Kube(credentials) as kube:
        priority = await kube.apply(preemption.PRIORITY_CLASS)
        selector = f"{names.EPISODE_LABEL}={box.name}"
        pods = await kube.list(kinds.POD, namespace, labelSelector=selector)
        pod = max(pods, key=lambda each: each["metadata"]["creationTimestamp"])
        urgent = await kube.create(preemption.preemptor(pod))
        try:
            await asyncio.to_thread(box.exec, "sleep 60")
        finally:
            await kube.delete(urgent)
            await kube.delete(priority)
