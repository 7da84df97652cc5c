"""Thousands of episodes on simulated nodes. The API server, scheduler and operator are real."""

import asyncio
import signal

from benchmarks.bench import Leader, Stopwatch, clean_lab
from benchmarks.simulated_nodes import PLACEMENT, simulation
from rollcage.api.base import Json
from rollcage.api.resources.batch import at_once
from rollcage.kube.client import Kube
from rollcage.verifier.client import MAX_INPUT_BYTES
from tests.support import operator
from tests.support.lab import Lab, until

_ROLLOUTS = 10
_PATIENCE_SECONDS = 3000
_SUBMISSIONS = 520


async def _batch(lab: Lab, count: int, grader: str | None = "true", **spec: Json) -> Json:
    long = {"budgetSeconds": 7200, "startTimeoutSeconds": 7200}
    template = lab.sandbox("true", grader, podTemplate={"spec": PLACEMENT}, **long, **spec)
    return await lab.batch(template, count // _ROLLOUTS, rolloutsPerTask=_ROLLOUTS)


async def _until_all_are_stored(lab: Lab, batch: Json, count: int) -> None:
    async def is_stored() -> bool:
        await asyncio.sleep(2)
        return len((await lab.fresh(batch))["status"]["conditions"]) == 2

    await until(is_stored, "all to be stored", max(_PATIENCE_SECONDS, count / 3))
    status = (await lab.fresh(batch))["status"]
    assert (status["outcomes"], status["restarts"]) == ({"Completed": count}, 0), status


async def window(kube: Kube, count: int) -> dict[str, float]:
    """Under one leader. The policies end only once as many run as may."""
    async with clean_lab(kube) as lab, simulation(lab) as (agents, kubelets):
        leader = await Leader.find(kube)
        before, clock, batch = leader.cpu_seconds, Stopwatch(), await _batch(lab, count)
        running, most = kubelets.with_deadline, at_once(None, count)
        await until(lambda: len(running) == most, "the first to run", _PATIENCE_SECONDS)
        agents.may_end.set()
        await _until_all_are_stored(lab, batch, count)
        await until(lambda: not len(kubelets.pods), "the pods to go", _PATIENCE_SECONDS)
        return {
            f"window_cpu_of_{count}_ms": 1000 * (leader.cpu_seconds - before) / count,
            f"window_peak_of_{count}_mib": leader.peak_mib,
            f"window_of_{count}_s": clock.seconds,
        }


async def episodes(kube: Kube, count: int) -> dict[str, float]:
    """All run at once. Then the leader is killed, and they end under the next."""
    async with clean_lab(kube) as lab, simulation(lab) as (agents, kubelets):
        first = await Leader.find(kube)
        cpu = -first.cpu_seconds
        batch = await _batch(lab, count)
        await until(lambda: len(kubelets.with_deadline) == count, "all to run", _PATIENCE_SECONDS)
        cpu, peak = cpu + first.cpu_seconds, first.peak_mib

        assert operator.send_signal(first.pod, signal.SIGKILL)
        clock = Stopwatch()
        agents.may_end.set()
        await agents.was_graded.wait()
        restart_seconds, second = clock.seconds, await Leader.find(kube)
        await _until_all_are_stored(lab, batch, count)
        found = {
            f"cpu_of_{count}_ms": 1000 * (cpu + second.cpu_seconds) / count,
            f"peak_of_{count}_mib": max(peak, second.peak_mib),
            f"restart_of_{count}_s": restart_seconds,
        }
        await until(lambda: not len(kubelets.pods), "the pods to go", _PATIENCE_SECONDS)
        return found


async def waiting_submissions(kube: Kube) -> dict[str, float]:
    """A step's policies end together, and their verifier never comes. Run it under a new leader."""
    found, verifier = {}, {"pool": "absent", "inputFile": "/answer", "waitSeconds": 30}
    for name, size in (("small", 1 << 10), ("large", MAX_INPUT_BYTES)):
        async with clean_lab(kube) as lab, simulation(lab) as (agents, kubelets):
            leader, agents.any_file = await Leader.find(kube), b"x" * size
            batch = await _batch(lab, _SUBMISSIONS, None, reward={"verifier": verifier})
            await until(lambda: len(kubelets.with_deadline) == _SUBMISSIONS, "all to run")
            agents.may_end.set()
            await lab.stored(batch)
            assert (await lab.verdict(batch))["outcomes"] == {"ScoringFailed": _SUBMISSIONS}
            found[f"peak_with_{name}_submissions_mib"] = leader.peak_mib
    return found
