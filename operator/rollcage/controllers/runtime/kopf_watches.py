"""Keeps the operator's caches filled, through kopf. Its handlers neither write nor decide."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any, cast

import kopf

from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.watches import SELECTORS
from rollcage.kube.client import ApiError, Unavailable
from rollcage.kube.kinds import Kind

# After 410 Gone kopf lists again, but reports no deletion for what has vanished.
_PRUNE_EVERY_SECONDS = 30
_WATCH_SECONDS = 300


async def start(cluster: Cluster, watched: Collection[Kind]) -> list[asyncio.Task[Any]]:
    """Returns the tasks that watch. None of them ends unless something has failed."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**kwargs: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**kwargs) or kopf.login_with_kubeconfig(**kwargs)

    async def on_event(*, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        if event["type"] == "DELETED":
            cluster.caches[param].drop(dict(event["object"]))
        else:
            cluster.caches[param].put(dict(event["object"]))

    for kind in watched:
        resource = kind.group, kind.version, kind.plural
        kopf.on.event(*resource, id=kind.plural, param=kind, registry=registry)(on_event)
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=_settings(),
        standalone=True,
        # Unused without peering, but kopf would look up a user name that the image lacks.
        identity=cast(Any, "rollcage"),
        clusterwide=not cluster.settings.namespaces,
        namespaces=cluster.settings.namespaces,
    )
    return [*tasks, asyncio.create_task(_prune_forever(cluster, watched), name="prune")]


async def _prune_forever(cluster: Cluster, watched: Collection[Kind]) -> None:
    while True:
        await asyncio.sleep(_PRUNE_EVERY_SECONDS)
        for kind in watched:
            for namespace in cluster.scopes(kind):
                with contextlib.suppress(ApiError, Unavailable):
                    query = SELECTORS.get(kind, {})
                    listed, version = await cluster.kube.snapshot(kind, namespace, query, True)
                    alive = {obj["metadata"]["uid"] for obj in listed}
                    cluster.caches[kind].prune(alive, version, namespace)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None  # ending the process is not left to kopf
    settings.scanning.disabled = True
    settings.posting.enabled = False
    watching = settings.watching
    watching.server_timeout, watching.client_timeout = _WATCH_SECONDS, _WATCH_SECONDS + 30
    watching.connect_timeout = 10
    # Quick retries. An outage longer than these has cost the lease anyway.
    settings.networking.error_backoffs = [1] * 60
    for kind, query in SELECTORS.items():
        resource = kind.group, kind.version, kind.plural
        if "labelSelector" in query:
            watching.label_selectors[resource] = query["labelSelector"]
        else:
            watching.field_selectors[resource] = query["fieldSelector"]
    return settings
