"""Fills the caches. kopf only watches: its handlers here write nothing and decide nothing.

Pods and episodes, which come in thousands, are mirrored without it. kopf lists a kind in one piece
and starts a task for each object, which costs several times the memory and time.
"""

import asyncio
import contextlib
from collections.abc import Collection
from functools import partial
from typing import Any, cast

import kopf

from rollcage.api import names
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.trimming import trimmed
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube, Unavailable
from rollcage.kube.kinds import Kind
from rollcage.kube.mirror import Mirror

_MIRRORED = (kinds.POD, kinds.EPISODE)
_LABEL_SELECTORS = {
    kinds.POD: f"{names.ROLE_LABEL} in ({names.SANDBOX_ROLE},{names.VERIFIER_ROLE})",
    kinds.SERVICE: names.POOL_LABEL,
    kinds.LEASE: f"{names.ROLE_LABEL}={names.CLIENT_ROLE}",
}
# A node that lacks a RuntimeClass's handler says so in these events and nowhere else.
_FIELD_SELECTORS = {kinds.EVENT: "reason=FailedCreatePodSandBox"}
# After 410 Gone kopf lists again, but reports no deletion for what has vanished.
_PRUNE_EVERY_SECONDS = 30
_WATCH_SECONDS = 300


class Watches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_kopf = [kind for kind in cluster.caches if kind not in _MIRRORED]

    async def start(self) -> Collection[asyncio.Task[Any]]:
        """The caches are full when this returns, which kopf's ready flag does not promise."""
        for kind in self._by_kopf:
            for namespace in self._scopes(kind):
                for obj in await self._cluster.kube.list(kind, namespace, **_query(kind)):
                    self._cluster[kind].put(trimmed(kind, obj))
        filled = asyncio.Event()
        mirroring = asyncio.create_task(self._mirror(filled), name="mirror")
        await asyncio.wait(
            [mirroring, asyncio.create_task(filled.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        if mirroring.done():
            mirroring.result()
        namespaces = self._cluster.settings.namespaces
        watching = await kopf.spawn_tasks(
            registry=self._registry(),
            settings=_kopf_settings(),
            standalone=True,
            # Unused without peering, but kopf would look up a user name that the image lacks.
            identity=cast(Any, "rollcage"),
            clusterwide=not namespaces,
            namespaces=namespaces,
        )
        return [mirroring, *watching]

    async def _mirror(self, filled: asyncio.Event) -> None:
        # With connections of its own, since each watch holds one.
        async with Kube(self._cluster.kube.credentials, connections=0) as kube:
            mirrors = [
                Mirror(kube, self._cluster[kind], kind, scope, _query(kind), partial(trimmed, kind))
                for kind in _MIRRORED
                for scope in self._scopes(kind)
            ]
            await asyncio.gather(*(mirror.fill() for mirror in mirrors))
            filled.set()
            await asyncio.gather(*(mirror.follow() for mirror in mirrors))

    async def prune_forever(self) -> None:
        while True:
            await asyncio.sleep(_PRUNE_EVERY_SECONDS)
            for kind in self._by_kopf:
                for namespace in self._scopes(kind):
                    with contextlib.suppress(ApiError, Unavailable):
                        listed = await self._cluster.kube.snapshot(
                            kind, namespace, _query(kind), metadata=True
                        )
                        self._cluster[kind].prune(*listed, namespace)

    def _scopes(self, kind: Kind) -> list[str | None]:
        return self._cluster.settings.scopes if kind.namespaced else [None]

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**kwargs: Any) -> kopf.ConnectionInfo | None:
            return kopf.login_with_service_account(**kwargs) or kopf.login_with_kubeconfig(**kwargs)

        for kind in self._by_kopf:
            watch = kopf.on.event(
                kind.group, kind.version, kind.plural, id=kind.plural, param=kind, registry=registry
            )
            watch(self._on_event)
        return registry

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        if event["type"] == "DELETED":
            self._cluster[param].drop(dict(event["object"]))
        else:
            self._cluster[param].put(trimmed(param, dict(event["object"])))


def _query(kind: Kind) -> dict[str, str]:
    selectors = {"labelSelector": _LABEL_SELECTORS, "fieldSelector": _FIELD_SELECTORS}
    return {name: by_kind[kind] for name, by_kind in selectors.items() if kind in by_kind}


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None  # ending the process is not left to kopf
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 30
    settings.watching.connect_timeout = 10
    # Quick retries. An outage longer than these has cost the lease anyway.
    settings.networking.error_backoffs = [1] * 60
    for kind, selector in _LABEL_SELECTORS.items():
        settings.watching.label_selectors[kind.group, kind.version, kind.plural] = selector
    for kind, selector in _FIELD_SELECTORS.items():
        settings.watching.field_selectors[kind.group, kind.version, kind.plural] = selector
    return settings
