"""Builds the controllers, gives each what it needs, and runs them."""

import asyncio
from collections.abc import Callable

import aiohttp

from rollcage.controllers.batch.controller import BatchController
from rollcage.controllers.batch.image_pulls import PullController
from rollcage.controllers.client_leases import ClientController
from rollcage.controllers.episode.controller import EpisodeController
from rollcage.controllers.pools.verifier_pool import PoolController
from rollcage.controllers.pools.warm_pool import SparesController
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.services import Services

# A worker only ever waits on the API server. Commands in sandboxes run beside the workers.
_EPISODE_WORKERS = 24
_OTHER_WORKERS = 4


class Operator:
    """Every controller. Build it before the caches are filled, and run it afterwards."""

    def __init__(
        self,
        cluster: Cluster,
        http: aiohttp.ClientSession,
        seconds_without_outage: Callable[[], float],
    ) -> None:
        self._services = services = Services(cluster, http)
        self._episodes, batches = EpisodeController(services), BatchController(services)
        self._others = (
            batches,
            PoolController(services),
            SparesController(cluster, services.launcher, services.meter),
            PullController(services, batches.images_of),
            ClientController(cluster, seconds_without_outage),
        )
        self.queues = [self._episodes.queue, *(other.queue for other in self._others)]

    async def run(self) -> None:
        await asyncio.gather(
            self._episodes.queue.run(self._episodes.reconcile, _EPISODE_WORKERS),
            *(other.queue.run(other.reconcile, _OTHER_WORKERS) for other in self._others),
            self._services.events.send_forever(),
            self._services.meter.gpus.read_forever(self._services.http),
        )
