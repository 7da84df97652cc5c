"""Kubernetes Events and log lines. They follow a status write, and losing one costs nothing."""

import asyncio
import contextlib
import logging

from rollcage.api.base import Json
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube.client import ApiError, Unavailable
from rollcage.rules.episode.endings import shorten_message

logger = logging.getLogger(__name__)

_MAX_UNSENT = 1000


def log(obj: Json, reason: str, message: str | None) -> None:
    metadata = obj["metadata"]
    where = {"kind": obj["kind"], "namespace": metadata["namespace"], "object": metadata["name"]}
    logger.info(message or reason, extra={"reason": reason, **where})


class Events:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unsent: asyncio.Queue[Json] = asyncio.Queue(_MAX_UNSENT)

    def emit(self, obj: Json, reason: str, message: str | None, *, warning: bool = False) -> None:
        log(obj, reason, message)
        subject = {field: obj["metadata"][field] for field in ("namespace", "name", "uid")}
        time = self._cluster.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": subject["namespace"], "generateName": f"{subject['name']}-"},
            "involvedObject": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **subject},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": shorten_message(message) or reason,
            "source": {"component": "rollcage"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        with contextlib.suppress(asyncio.QueueFull):
            self._unsent.put_nowait(event)

    async def send_forever(self) -> None:
        while True:
            event = await self._unsent.get()
            try:
                await self._cluster.kube.create(event)
            except (ApiError, Unavailable) as error:
                logger.debug("an event was not sent: %s", error)
