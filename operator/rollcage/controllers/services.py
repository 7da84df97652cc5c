"""What the controllers share."""

import asyncio

import aiohttp

from rollcage.controllers.archivist import Archivist
from rollcage.controllers.cluster import Cluster
from rollcage.controllers.events import Events
from rollcage.controllers.images import Images
from rollcage.controllers.jobs import Jobs
from rollcage.controllers.launch import Launcher
from rollcage.controllers.meter import Meter
from rollcage.controllers.namespaces import Namespaces
from rollcage.controllers.pacing import Pacer
from rollcage.controllers.pool_meter import PoolMeter

_CHECKPOINTS_AT_ONCE = 32


class Services:
    def __init__(self, cluster: Cluster, http: aiohttp.ClientSession) -> None:
        self.cluster, self.http = cluster, http
        self.events = Events(cluster.kube)
        self.namespaces = Namespaces(cluster.kube, cluster.settings)
        self.meter = Meter(cluster)
        self.pool_meter = PoolMeter(cluster, self.meter)
        self.checkpointing = asyncio.Semaphore(_CHECKPOINTS_AT_ONCE)
        self.jobs = Jobs(cluster)
        self.images = Images(cluster)
        self.pacer = Pacer(cluster)
        self.launcher = Launcher(cluster, self.namespaces, self.images, self.pacer)
        self.archivist = Archivist(cluster, self.namespaces, self.events, http)
