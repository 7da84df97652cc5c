"""Reconciles a GPUVerifierPool into a Deployment and a Service."""

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import Json, explain
from rollcage.api.pool import PoolSpec, PoolStatus
from rollcage.api.verdicts import Reason
from rollcage.controllers.cluster import Cluster, now
from rollcage.controllers.events import Events
from rollcage.controllers.namespaces import Namespaces
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.kube.client import ApiError
from rollcage.kube.queue import WorkQueue
from rollcage.rules import containment
from rollcage.rules import pool as rules
from rollcage.rules.endings import CannotStart
from rollcage.rules.views import Pod, controller_of, is_deleting
from rollcage.sandbox import tokens

# The cause may be mended elsewhere, say by labelling a Secret, with no event to tell of it.
_RETRY_REFUSED_SECONDS = 10


class PoolController:
    def __init__(self, cluster: Cluster, namespaces: Namespaces, events: Events) -> None:
        self.queue = WorkQueue("pools")
        self._cluster, self._namespaces, self._events = cluster, namespaces, events
        self.queue.follow(cluster[kinds.POOL])
        for kind in (kinds.DEPLOYMENT, kinds.SERVICE, kinds.POD):
            cluster[kind].listeners.append(self._on_part)

    def _on_part(self, old: Json | None, new: Json | None) -> None:
        metadata = (new or old or {})["metadata"]
        if pool := metadata.get("labels", {}).get(names.POOL_LABEL):
            self.queue.add((metadata["namespace"], pool))

    async def reconcile(self, key: Key) -> None:
        pool = self._cluster[kinds.POOL].get(key)
        if pool is None or is_deleting(pool):
            return
        if problem := await self._apply_parts(pool):
            self.queue.add(key, _RETRY_REFUSED_SECONDS)
        deployment = self._cluster[kinds.DEPLOYMENT].get((key[0], rules.workload_name(key[1])))
        pods = [Pod(p) for p in self._cluster[kinds.POD].where("pool", key) if not is_deleting(p)]
        old = PoolStatus.from_stored(pool["status"])
        new = rules.status_of(pool, deployment, sorted(pods, key=lambda p: p.name), problem, now())
        if new != old:
            await self._cluster.write_status(pool, new)
            ready = new.conditions[0]
            if ready.reason not in (condition.reason for condition in old.conditions):
                is_trouble = ready.reason not in ("Serving", "Starting")
                self._events.emit(pool, ready.reason, ready.message, warning=is_trouble)

    async def _apply_parts(self, pool: Json) -> tuple[str, str] | None:
        """The reason and the message, if they cannot be applied."""
        settings = self._cluster.settings
        try:
            spec = PoolSpec.from_stored(pool["spec"])
            containment.check_pool(spec, settings)
            secrets = containment.secrets_in(spec.pod_template)
            await self._namespaces.check_secrets(pool["metadata"]["namespace"], secrets)
            key = await self._namespaces.token_key(pool["metadata"]["namespace"])
            token_hash = tokens.digest(tokens.for_pool(key, pool["metadata"]["uid"]))
            for part in (rules.service(pool, token_hash), rules.deployment(pool, spec, settings)):
                await self._apply(pool, part)
        except ValidationError as error:
            return Reason.INVALID_SPEC, explain(error, "spec")
        except CannotStart as refusal:
            return refusal.ending.reason or Reason.FORBIDDEN, str(refusal)
        except ApiError as error:
            if error.status == 409:
                raise
            return Reason.FORBIDDEN if error.status == 403 else Reason.INVALID_SPEC, str(error)
        return None

    async def _apply(self, pool: Json, wanted: Json) -> None:
        kind, key = kinds.BY_NAME[wanted["kind"]], key_of(wanted)
        found = self._cluster[kind].get(key) or await self._cluster.kube.get(kind, *key)
        if found and controller_of(found, pool["kind"]).get("uid") != pool["metadata"]["uid"]:
            raise CannotStart(Reason.FORBIDDEN, f"the {kind.name} {key[1]} is not this pool's")
        if found is None:
            self._cluster.remember(await self._cluster.kube.create(wanted))
        elif _spec_hash(found) != _spec_hash(wanted):
            # Not a patch, which would keep what was taken out of the podTemplate.
            metadata = found["metadata"] | {"annotations": wanted["metadata"]["annotations"]}
            changed = {"metadata": metadata, "spec": found["spec"] | wanted["spec"]}
            self._cluster.remember(await self._cluster.kube.replace(found | changed))


def _spec_hash(obj: Json) -> object:
    return obj["metadata"].get("annotations", {}).get(names.SPEC_HASH_ANNOTATION)
