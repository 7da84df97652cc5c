"""The cluster and namespace that a command is for, and the names that it is given."""

import contextlib
import difflib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from rollcage.api.base import Json
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.kube.credentials import Credentials
from rollcage.rules.views import condition

RUNNABLE = (kinds.BATCH, kinds.EPISODE)
_SHOWN_BATCHES = 5


@dataclass(frozen=True)
class Target:
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Kube]:
        async with Kube(await Credentials.load(self.kubeconfig, self.context)) as kube:
            kube.namespace = self.namespace or kube.namespace
            yield kube


def bare(name: str) -> str:
    """Less the kind, which `kubectl get -o name` puts first."""
    return name.rpartition("/")[2]


async def find(kube: Kube, name: str) -> Json | None:
    for kind in RUNNABLE:
        if bare(name) and (found := await kube.get(kind, kube.namespace, bare(name))):
            return found
    return None


def identity(obj: Json) -> Json:
    return {"kind": obj["kind"], **{key: obj["metadata"][key] for key in ("namespace", "name")}}


async def existing(kube: Kube, name: str) -> Json:
    if found := await find(kube, name):
        return found
    raise not_found(name, kube.namespace, await suggestion(kube, name))


def not_found(name: str, namespace: str, hint: str = "") -> RollcageError:
    return RollcageError(
        f"There is no batch or episode {bare(name)!r} in the namespace {namespace}.{hint}"
    )


async def suggestion(kube: Kube, name: str) -> str:
    """What was probably meant, when nothing has this name."""

    def in_short(batch: Json) -> Json:
        return {"name": batch["metadata"]["name"], "run": batch["spec"].get("run")}

    try:
        batches, _ = await kube.snapshot(kinds.BATCH, kube.namespace, {}, trim=in_short)
    except ApiError:  # a user may be allowed to get, and not to list
        return ""
    if own := [batch["name"] for batch in batches if batch["run"] == name]:
        some = ", ".join(own[:_SHOWN_BATCHES]) + (", ..." if own[_SHOWN_BATCHES:] else "")
        return f" That is a run, which `rollcage report` takes. Its batches: {some}"
    close = difflib.get_close_matches(bare(name), [batch["name"] for batch in batches], n=1)
    return f" Did you mean {close[0]}?" if close else ""


def raise_if_refused(obj: Json) -> None:
    if obj["status"]["phase"] == "Failed":
        cause = condition(obj, "Complete")["message"]
        raise RollcageError(f"{obj['metadata']['name']} cannot run:\n{cause}")
