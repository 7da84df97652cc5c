"""How much a verifier pool is wanted, and what its replicas say of their queues and GPUs."""

import asyncio
from dataclasses import dataclass, field

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from rollcage.agent_client.link import Refused, read_body
from rollcage.api import names
from rollcage.api.base import Json, Model
from rollcage.api.gpus import Gpu
from rollcage.api.resources.episode import EpisodePhase
from rollcage.api.resources.verifier_pool import EngineName, PoolSpec
from rollcage.clock import monotonic
from rollcage.rules.pools import verifier_pool as rules
from rollcage.rules.views import Pod, annotation

_ASKING = aiohttp.ClientTimeout(total=2)
_VLLM_METRICS = ("vllm:num_requests_waiting", "vllm:request_success_total")


class Report(Model):
    queued: int = 0
    served: int = 0
    gpus: list[Gpu] = []  # noqa: RUF012 (pydantic copies it)
    gpu_problem: str | None = None


def read_vllm(metrics: bytes) -> Report:
    lines = (line for line in metrics.decode().splitlines() if line.startswith(_VLLM_METRICS))
    families = text_string_to_metric_families("\n".join(lines))
    samples = [sample for family in families for sample in family.samples]
    queued, served = (sum(s.value for s in samples if s.name == name) for name in _VLLM_METRICS)
    return Report(queued=round(queued), served=round(served))


def _read_status(status: bytes) -> Report:
    return Report.model_validate_json(status, extra="ignore")


async def ask(http: aiohttp.ClientSession, pods: list[Pod], engine: EngineName) -> list[Report]:
    """Of the replicas that answer. A custom engine does not have to."""
    path, read = ("/metrics", read_vllm) if engine is EngineName.VLLM else ("/status", _read_status)

    async def ask_one(pod: Pod) -> Report | None:
        address = pod.status.get("podIP", "")
        try:
            url = URL.build(scheme="http", host=address, port=names.VERIFIER_PORT, path=path)
            async with http.get(url, timeout=_ASKING, allow_redirects=False) as response:
                response.raise_for_status()
                return read(await read_body(response))
        except (aiohttp.ClientError, TimeoutError, ValueError, OverflowError, Refused):
            return None

    return list(filter(None, await asyncio.gather(*map(ask_one, pods))))


@dataclass
class History:
    """A new leader starts with the size that it finds, so it never shrinks a pool early."""

    # When each number of replicas was last called for.
    called_for: dict[int, float]
    _signs_of_use: tuple[str | None, int] | None = field(default=None)

    @classmethod
    def starting_at(cls, replicas: int) -> "History":
        return cls({replicas: monotonic()})

    def size(self, pool: Json, spec: PoolSpec, episodes: list[Json], reports: list[Report]) -> int:
        signs = annotation(pool, names.WANTED_ANNOTATION), sum(each.served for each in reports)
        before, self._signs_of_use = self._signs_of_use, signs
        is_used = before is not None and (signs[0] != before[0] or signs[1] > before[1])
        scoring = sum(episode["status"]["phase"] == EpisodePhase.SCORING for episode in episodes)
        requests = max(scoring, sum(each.queued for each in reports))
        now = monotonic()
        demand = rules.Demand(bool(episodes) or is_used, requests)
        self.called_for[rules.replicas_for(spec, demand)] = now
        self.called_for = {
            n: at for n, at in self.called_for.items() if now - at < spec.idle_seconds
        }
        return rules.size(spec, max(self.called_for))
