"""Reads the GPU monitors, for the energy and utilisation of sandboxes' GPUs.

The readings are only in memory. Energy that they do not cover is estimated, and labelled so.
"""

import asyncio
import logging
import socket
from collections import defaultdict
from collections.abc import Iterator

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from rollcage.agent_client.link import Refused, read_body
from rollcage.api.base import Json
from rollcage.api.gpus import Gpu
from rollcage.clock import monotonic
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.usage.pool_metering import Activity
from rollcage.views.objects import Key
from rollcage.views.pods import Pod

logger = logging.getLogger(__name__)

_EVERY_SECONDS = 5
_ASKING = aiohttp.ClientTimeout(total=2)
_FIELDS = {
    "rollcage_gpu_utilization_percent": "utilization_percent",
    "rollcage_gpu_energy_joules_total": "energy_joules",
}


def assigned_gpus(metrics: str) -> Iterator[tuple[Key, Gpu]]:
    """With their episodes. What a time-sliced GPU does for each of its pods is not known."""
    gpus: dict[str, Json] = defaultdict(dict)
    users: dict[str, list[Key]] = defaultdict(list)
    for family in text_string_to_metric_families(metrics):
        for name, labels, value, *_ in family.samples:
            if name == "rollcage_gpu_assignment":
                users[labels["uuid"]].append((labels["sandbox_namespace"], labels["episode"]))
            elif name in _FIELDS:
                gpus[labels["uuid"]] |= {**labels, _FIELDS[name]: value}
    for uuid, gpu in gpus.items():
        if len(users[uuid]) == 1:
            yield users[uuid][0], Gpu.from_stored(gpu)


class GpuReadings:
    """Polls each node's monitor, and keeps what it says of a pod's GPUs until the pod is gone."""

    def __init__(self, cluster: Cluster, http: aiohttp.ClientSession) -> None:
        self._cluster, self._http = cluster, http
        # By a pod's UID.
        self.activity: dict[str, Activity] = {}
        self._last: dict[str, list[Gpu]] = {}
        self._read_at = monotonic()
        cluster.pods.listeners.append(self._on_pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self.activity.pop(old.uid, None)

    async def read_forever(self) -> None:
        while address := self._cluster.settings.costs.gpu_monitors:
            await self.read(URL(address))
            await asyncio.sleep(_EVERY_SECONDS)

    async def read(self, service: URL) -> None:
        """The Service is headless, so its name gives each monitor's address."""
        try:
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(service.host, service.port, type=socket.SOCK_STREAM)
        except OSError:  # no node has one
            found = []
        urls = {service.with_host(str(address[0])) for *_, address in found}
        answers = await asyncio.gather(*(_ask(self._http, url) for url in urls))
        by_pod: dict[str, dict[str, Gpu]] = defaultdict(dict)
        for episode, gpu in (each for answer in answers for each in answer):
            pods = self._cluster.pods.where("episode", episode)
            # While an episode has two pods, the monitor does not say which has which GPU.
            if len(running := [pod for pod in pods if not pod.terminal]) == 1:
                by_pod[running[0].uid][gpu.uuid] = gpu
        seconds, self._read_at = monotonic() - self._read_at, monotonic()
        latest = {uid: list(gpus.values()) for uid, gpus in by_pod.items()}
        for uid in latest.keys() & self._last.keys():
            self.activity.setdefault(uid, Activity()).read(self._last[uid], latest[uid], seconds)
        self._last = latest


async def _ask(http: aiohttp.ClientSession, url: URL) -> list[tuple[Key, Gpu]]:
    try:
        async with http.get(url, timeout=_ASKING, allow_redirects=False) as response:
            response.raise_for_status()
            return list(assigned_gpus((await read_body(response)).decode()))
    except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, Refused) as error:
        logger.debug("the GPU monitor at %s was not read: %r", url.host, error)
        return []
