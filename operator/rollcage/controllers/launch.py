"""Creates an attempt's pod, after all that must be in place before it."""

from rollcage.api.base import Json
from rollcage.api.episode import EpisodeSpec, EpisodeStatus
from rollcage.controllers.cluster import Cluster
from rollcage.controllers.namespaces import Namespaces
from rollcage.kube import kinds
from rollcage.kube.client import ApiError
from rollcage.rules import containment, network, sandbox_pod
from rollcage.rules.endings import CannotStart, Ending
from rollcage.rules.episode import current_attempt
from rollcage.rules.starting import Wait, judge_refusal
from rollcage.rules.views import controller_of
from rollcage.sandbox import tokens


class Launcher:
    def __init__(self, cluster: Cluster, namespaces: Namespaces) -> None:
        self._cluster, self._namespaces = cluster, namespaces

    async def token(self, episode: Json, attempt: int) -> str:
        key = await self._namespaces.token_key(episode["metadata"]["namespace"])
        return tokens.derive(key, episode["metadata"]["uid"], attempt)

    async def create_pod(
        self, episode: Json, spec: EpisodeSpec, status: EpisodeStatus
    ) -> Wait | Ending | None:
        """None once the pod exists."""
        settings, namespace = self._cluster.settings, episode["metadata"]["namespace"]
        try:
            containment.check_sandbox(spec, settings)
            await self._check_references(namespace, spec)
            if sandbox_pod.is_protected(spec, settings.sandbox):
                await self._namespaces.ensure(sandbox_pod.disruption_budget(namespace))
            pod = sandbox_pod.pod_manifest(
                episode,
                spec,
                status,
                settings,
                token_hash=tokens.digest(await self.token(episode, status.restarts)),
                egress_label=await self._ensure_network(namespace, spec),
            )
            self._cluster.remember(await self._cluster.kube.create(pod))
        except CannotStart as refusal:
            return refusal.ending
        except ApiError as error:
            if error.status in (400, 403, 404, 422):
                return judge_refusal(error.status, str(error))
            if error.reason != "AlreadyExists":
                raise
            return await self._name_is_taken(episode, status, error)
        return None

    async def _check_references(self, namespace: str, spec: EpisodeSpec) -> None:
        await self._namespaces.check_secrets(namespace, containment.secrets_of(spec))
        for key in (spec.secret_env or {}).values():
            await self._namespaces.value(kinds.SECRET, namespace, key.name, key.key)

    async def _ensure_network(self, namespace: str, spec: EpisodeSpec) -> str | None:
        settings = self._cluster.settings
        if not settings.sandbox.network_policies:
            return None
        await self._namespaces.ensure(network.isolation_policy(namespace, settings))
        if not spec.network or not spec.network.egress:
            return None
        services = {}
        for service in (entry.service for entry in spec.network.egress if entry.service):
            where = service.namespace or namespace
            if settings.namespaces and where not in settings.namespaces:
                raise network.unserved_namespace(where)
            services[service] = await self._namespaces.read(kinds.SERVICE, where, service.name)
        label, policy = network.egress_policy(namespace, spec.network.egress, services, settings)
        await self._namespaces.ensure(policy)
        return label

    async def _name_is_taken(
        self, episode: Json, status: EpisodeStatus, error: ApiError
    ) -> Wait | None:
        metadata = episode["metadata"]
        name = current_attempt(metadata["name"], status).pod
        pod = await self._cluster.kube.get(kinds.POD, metadata["namespace"], name)
        if pod is None:
            raise error
        if controller_of(pod, episode["kind"]).get("uid") != metadata["uid"]:
            return Wait("NameTaken", f"the pod {name} belongs to something else")
        self._cluster.remember(pod)
        return None
