"""Renews a client's Lease, on a thread of its own: a trainer may block its loop for minutes."""

import asyncio
import logging
import os
import socket
import threading

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.kube.credentials import Credentials
from rollcage.kube.lease import renewed

logger = logging.getLogger(__name__)

_RENEWALS_IN_A_TERM = 6
_RETRY_SECONDS = 1


def lease_manifest(namespace: str, name: str, seconds: int) -> Json:
    labels = {names.ROLE_LABEL: names.CLIENT_ROLE}
    return {
        "apiVersion": kinds.LEASE.api_version,
        "kind": kinds.LEASE.name,
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": renewed(f"{socket.gethostname()}:{os.getpid()}", seconds),
    }


class Heartbeat:
    def __init__(self, credentials: Credentials, lease: Json) -> None:
        self.lease = lease
        self._credentials = credentials
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="rollcage-lease", daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._stopped.is_set()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        interval = self.lease["spec"]["leaseDurationSeconds"] / _RENEWALS_IN_A_TERM
        wait = interval
        while not self._stopped.wait(wait):
            try:
                asyncio.run(self._renew(timeout=max(interval, 2)))
                wait = interval
            except RollcageError as error:
                wait = min(interval, _RETRY_SECONDS)
                if isinstance(error, ApiError) and error.status == 404 and self.is_alive:
                    logger.warning("this client's lease expired, and its sandboxes were cancelled")
                    self.stop()

    async def _renew(self, timeout: float) -> None:
        spec = self.lease["spec"]
        renewal = renewed(spec["holderIdentity"], spec["leaseDurationSeconds"])
        async with Kube(self._credentials, timeout) as kube:
            await kube.merge(self.lease, {"spec": renewal})
