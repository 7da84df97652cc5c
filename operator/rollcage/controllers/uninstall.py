"""Runs after `helm uninstall`, so that nothing is left waiting on a finalizer.

Sandbox and verifier pods are deleted. Batches, episodes and their results stay, and after a new
install the unfinished ones start again.
"""

import itertools
import logging

from rollcage.api import names
from rollcage.api.settings import Settings
from rollcage.controllers.runtime.process import lease_for
from rollcage.controllers.runtime.watches import SELECTORS
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials

logger = logging.getLogger(__name__)


async def run(settings: Settings) -> None:
    async with Kube(await Credentials.load()) as kube:
        # Once this holds the lease, no operator is still creating pods.
        await lease_for(kube, settings).acquire()
        for namespace in settings.scopes:
            pods = await kube.list(kinds.POD, namespace, **SELECTORS[kinds.POD])
            for pod in pods:
                await kube.delete(pod)
            owners = [await kube.list(kind, namespace) for kind in (kinds.EPISODE, kinds.BATCH)]
            for obj in itertools.chain(pods, *owners):
                # From the last, since each is removed by its position.
                for finalizer in reversed(obj["metadata"].get("finalizers", [])):
                    if finalizer.startswith(f"{names.GROUP}/"):
                        await kube.remove_finalizer(obj, finalizer)
            logger.info("deleted %d pods", len(pods), extra={"namespace": namespace})
        if lease := await kube.get(kinds.LEASE, settings.namespace, settings.lease_name):
            await kube.delete(lease)
