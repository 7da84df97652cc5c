"""Keeps the operator's caches filled, for the kinds that come in thousands.

docs/development/architecture.md has the measurement for which these do not go through kopf, as
the other kinds do in kopf_watches.py.
"""

from collections.abc import Iterable

from rollcage.api import names
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.kinds import Kind
from rollcage.kube.mirror import Mirror

NUMEROUS_KINDS = (kinds.POD, kinds.EPISODE)
# Of these kinds, only the objects that match are watched.
SELECTORS: dict[Kind, dict[str, str]] = {
    kinds.POD: {
        "labelSelector": f"{names.ROLE_LABEL} in ({names.SANDBOX_ROLE},{names.VERIFIER_ROLE})"
    },
    kinds.SERVICE: {"labelSelector": names.POOL_LABEL},
    kinds.LEASE: {"labelSelector": f"{names.ROLE_LABEL}={names.CLIENT_ROLE}"},
    # A node that lacks a RuntimeClass's handler says so in these events and nowhere else.
    kinds.EVENT: {"fieldSelector": "reason=FailedCreatePodSandBox"},
}


def mirrors(cluster: Cluster, kube: Kube, watched: Iterable[Kind]) -> list[Mirror]:
    """Each watch holds a connection, so `kube` should not be the one that the controllers use."""
    return [
        Mirror(kube, cluster.caches[kind], kind, scope, SELECTORS.get(kind, {}))
        for kind in watched
        for scope in cluster.scopes(kind)
    ]
