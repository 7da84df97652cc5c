"""How much a verifier pool is wanted, and what its replicas say of their queues and GPUs."""

import asyncio
from dataclasses import dataclass, field

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from rollcage.agent_client.link import Refused, read_body
from rollcage.api import names
from rollcage.api.gpus import ReplicaReport
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.resources.verifier_pool import EngineName, PoolSpec
from rollcage.clock import monotonic
from rollcage.rules.pools import verifier_pool as rules
from rollcage.views.pods import Pod
from rollcage.views.resources import Episode, VerifierPool

_ASKING = aiohttp.ClientTimeout(total=2)
_VLLM_METRICS = ("vllm:num_requests_waiting", "vllm:request_success_total")


def read_vllm(metrics: bytes) -> ReplicaReport:
    lines = (line for line in metrics.decode().splitlines() if line.startswith(_VLLM_METRICS))
    families = text_string_to_metric_families("\n".join(lines))
    samples = [sample for family in families for sample in family.samples]
    queued, served = (sum(s.value for s in samples if s.name == name) for name in _VLLM_METRICS)
    return ReplicaReport(queued=round(queued), served=round(served))


def _read_status(status: bytes) -> ReplicaReport:
    return ReplicaReport.model_validate_json(status, extra="ignore")


async def ask(
    http: aiohttp.ClientSession, pods: list[Pod], engine: EngineName
) -> list[ReplicaReport]:
    """Of the replicas that answer. A custom engine does not have to."""
    path, read = ("/metrics", read_vllm) if engine is EngineName.VLLM else ("/status", _read_status)

    async def ask_one(pod: Pod) -> ReplicaReport | None:
        try:
            url = URL.build(scheme="http", host=pod.ip or "", port=names.VERIFIER_PORT, path=path)
            async with http.get(url, timeout=_ASKING, allow_redirects=False) as response:
                response.raise_for_status()
                return read(await read_body(response))
        except (aiohttp.ClientError, TimeoutError, ValueError, OverflowError, Refused):
            return None

    return list(filter(None, await asyncio.gather(*map(ask_one, pods))))


@dataclass
class Autoscaler:
    """Sizes a pool by its recent demand.

    A new leader starts with the size that it finds, so it never shrinks a pool early.
    """

    # When each number of replicas was last called for.
    called_for: dict[int, float]
    _signs_of_use: tuple[str | None, int] | None = field(default=None)

    @classmethod
    def starting_at(cls, replicas: int) -> "Autoscaler":
        return cls({replicas: monotonic()})

    def size(
        self,
        pool: VerifierPool,
        spec: PoolSpec,
        episodes: list[Episode],
        reports: list[ReplicaReport],
    ) -> int:
        signs = pool.annotation(names.WANTED_ANNOTATION), sum(each.served for each in reports)
        before, self._signs_of_use = self._signs_of_use, signs
        is_used = before is not None and (signs[0] != before[0] or signs[1] > before[1])
        scoring = sum(episode.phase == EpisodePhase.SCORING for episode in episodes)
        requests = max(scoring, sum(each.queued for each in reports))
        now = monotonic()
        demand = rules.Demand(bool(episodes) or is_used, requests)
        self.called_for[rules.replicas_for(spec, demand)] = now
        self.called_for = {
            n: at for n, at in self.called_for.items() if now - at < spec.idle_seconds
        }
        return rules.size(spec, max(self.called_for))
