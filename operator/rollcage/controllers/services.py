"""What the controllers share."""

import asyncio

import aiohttp

from rollcage.controllers.pods.images import Images
from rollcage.controllers.pods.launch import Launcher
from rollcage.controllers.pods.pacing import Pacer
from rollcage.controllers.pools.jobs import Jobs
from rollcage.controllers.results.uploader import Archivist
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.events import Events
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.controllers.usage.meter import Meter
from rollcage.controllers.usage.pool_meter import PoolMeter

_CHECKPOINTS_AT_ONCE = 32


class Services:
    def __init__(self, cluster: Cluster, http: aiohttp.ClientSession) -> None:
        self.cluster, self.http = cluster, http
        self.events = Events(cluster)
        self.namespaces = Namespaces(cluster.kube, cluster.settings)
        self.meter = Meter(cluster)
        self.pool_meter = PoolMeter(cluster, self.meter)
        self.checkpointing = asyncio.Semaphore(_CHECKPOINTS_AT_ONCE)
        self.jobs = Jobs(cluster)
        self.images = Images(cluster)
        self.pacer = Pacer(cluster)
        self.launcher = Launcher(cluster, self.namespaces, self.images, self.pacer)
        self.archivist = Archivist(cluster, self.namespaces, self.events, http)
