"""Who runs a slow setup, and who gets its files. The agent's own part is a stand-in here."""

import asyncio
import hashlib
import itertools

import pytest

from rollcage.agent_client.link import Refused
from rollcage.controllers.stages import shared_setup
from rollcage.kube import kinds
from rollcage.testing.simulator import nodes
from rollcage.testing.simulator.agent import Agent
from tests.support.lab import manifest, sh, until
from tests.support.sim import simulated

BUILD = "sleep 20; echo built > made; rm given"
GROUP = 5


class Layers:
    """Gives simulated agents the route. `before` may hold up or refuse each call."""

    def __init__(self, monkeypatch):
        self.before, other = {}, Agent._other

        async def serve(agent, route, request, body, parent):
            if not route.endswith(" layer"):
                return await other(agent, route, request, body, parent)
            if hook := self.before.get(request.method):
                await hook()
            box = agent._box
            if request.method == "PUT":
                box.unpack(body)
                return {}
            packed = box.pack({path: path for path in sorted(box.files)})
            survey = {"digest": hashlib.sha256(packed).hexdigest(), "bytes": len(packed)}
            survey["files"] = {path: str(hash(held)) for path, held in box.files.items()}
            return packed if request.method == "GET" else survey

        monkeypatch.setattr(Agent, "_other", serve)

    def refuse(self, method, code):
        async def hook():
            raise Refused(code, "why")

        self.before[method] = hook


@pytest.fixture(autouse=True)
def layers(monkeypatch):
    return Layers(monkeypatch)


@pytest.fixture(autouse=True)
def stand_in_succeeds(monkeypatch):
    real = shared_setup.stand_in
    as_true = {"argv": sh("true")}
    monkeypatch.setattr(shared_setup, "stand_in", lambda source: real(source).replace(**as_true))


async def start(sim, setup=BUILD, tasks=1, **spec):
    spec = {"setup": sh(setup), "files": {"given": "x"}} | spec
    template = sim.sandbox("echo 1 > answer", "test -e made; test -e answer", **spec)
    return await sim.batch(template, tasks, rolloutsPerTask=GROUP)


def own_runs(sim):
    return [each for each in sim.commands if each.id == "setup" and not each.spec.label]


async def runs_until_all_pass(sim, batch, episodes=GROUP):
    status = await sim.verdict(batch)
    assert (status["trainable"], status["meanReward"]) == (episodes, 1), status
    return len(own_runs(sim))


@simulated
async def test_two_run_it_for_each_task_and_the_rest_and_the_graders_get_their_files(sim):
    batch = await start(sim, tasks=2, reward={"fresh": {"carry": ["answer"]}})
    assert await runs_until_all_pass(sim, batch, 2 * GROUP) == 4
    assert sorted(each.env["ROLLCAGE_TASK_ID"] for each in own_runs(sim)) == ["0", "0", "1", "1"]
    setups = [each for each in sim.commands if each.id == "setup"]
    assert len(setups) == 4 * GROUP
    assert not any("/workspace/given" in each.sandbox.files for each in setups)


@simulated
async def test_a_later_step_gets_them_too_until_an_input_changes_or_a_minute_passes(sim):
    config = await sim.create(manifest(kinds.CONFIG_MAP, "map", data={"k": "1"}))
    mapped = {"filesFrom": [{"path": "m", "configMap": "map", "key": "k"}]}
    assert await runs_until_all_pass(sim, await start(sim, **mapped)) == 2
    assert await runs_until_all_pass(sim, await start(sim, **mapped)) == 2
    await asyncio.sleep(60)
    assert await runs_until_all_pass(sim, await start(sim, **mapped)) == 4
    await sim.kube.delete(config)
    await sim.create(manifest(kinds.CONFIG_MAP, "map", data={"k": "2"}))
    assert await runs_until_all_pass(sim, await start(sim, **mapped)) == 6
    for number, other in enumerate(
        ({"env": {"A": "1"}}, {"image": "other"}, {"files": {"given": "y"}}, {"metadata": {"a": 1}})
    ):
        assert await runs_until_all_pass(sim, await start(sim, **mapped, **other)) == 8 + 2 * number


@simulated
async def test_a_grader_gets_the_files_that_its_policy_had_long_before(sim):
    spec = {"setup": sh(f"{BUILD}; echo $ROLLCAGE_TASK_ID"), "reward": {"fresh": {"carry": ["a"]}}}
    template = sim.sandbox("sleep 200; echo > a", "test -e made", **spec)
    assert await runs_until_all_pass(sim, await sim.batch(template, rolloutsPerTask=GROUP)) == 2


@simulated
async def test_the_name_that_a_node_knows_the_image_by_does_not_count(sim, monkeypatch):
    real, mirrors = nodes.image_id, itertools.count()
    monkeypatch.setattr(nodes, "image_id", lambda image: f"m{next(mirrors)}.invalid/{real(image)}")
    batch = await start(sim, reward={"fresh": {"carry": ["answer"]}})
    assert await runs_until_all_pass(sim, batch) == 2


@simulated
async def test_the_witnesses_start_in_different_seconds(sim):
    await start(sim)
    await until(lambda: len(own_runs(sim)) == 2, "the witnesses")
    first, second = (each.report().seconds for each in own_runs(sim))
    assert first - second > 1.5


NOT_SHARED = {
    "quick": {"setup": "sleep 4; echo > made"},
    "names the seed": {"setup": f"{BUILD}; echo $ROLLCAGE_SEED"},
    "a file names the rollout": {"files": {"given": "x", "s.py": "env['ROLLCAGE_ROLLOUT']"}},
    "a variable names the seed": {"env": {"NAME": "ROLLCAGE_SEED"}},
    "puts a name together": {"files": {"given": "x", "s.sh": "eval $v=$ROLLCAGE_$v"}},
    "has a network": {"network": {"setup": [{"internet": True}]}},
    "has a volume": {"podTemplate": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}},
    "has a GPU": {"resources": {"gpu": 1}},
    "has an entrypoint": {"entrypoint": True},
}


@pytest.mark.parametrize("case", NOT_SHARED)
@simulated
async def test_each_runs_its_own(sim, case):
    assert await runs_until_all_pass(sim, await start(sim, **NOT_SHARED[case])) == GROUP
    assert not sim.events("SetupNotShared")


@simulated
async def test_witnesses_that_disagree_are_not_copied(sim):
    batch = await start(sim, "sleep 20; fill made 1")
    assert await runs_until_all_pass(sim, batch) == GROUP
    (event,) = sim.events("SetupNotShared")
    assert (
        event["message"]
        == "each sandbox runs setup: two runs of it made different files, such as /workspace/made"
    )


@pytest.mark.parametrize("method", ["POST", "GET", "PUT"])
@simulated
async def test_a_wait_in_vain_takes_nothing_from_the_start_time_out(sim, layers, method):
    layers.refuse(method, "Unlike")
    batch = await start(sim, "sleep 50; echo > made", startTimeoutSeconds=60)
    assert await runs_until_all_pass(sim, batch) == GROUP
    assert not any(each["status"].get("replacements") for each in await sim.list(kinds.EPISODE))


@simulated
async def test_a_run_that_waited_in_vain_too_often_stops_waiting(sim, layers):
    layers.refuse("POST", "Failed")
    await runs_until_all_pass(sim, await start(sim, tasks=8), 8 * GROUP)
    await start(sim, env={"STEP": "2"})
    await until(lambda: len(own_runs(sim)) == 9 * GROUP, "all to run it at once", 15)


@simulated
async def test_a_setup_that_fails_or_hangs_does_so_in_each_sandbox(sim):
    for setup in ("sleep 20; false", "sleep 9999"):
        await sim.verdict(await start(sim, setup, startTimeoutSeconds=60))
    ended = [each["status"]["outcome"] for each in await sim.list(kinds.EPISODE)]
    assert ended == ["StartFailed"] * 2 * GROUP
    assert len(own_runs(sim)) == 2 * GROUP


@simulated
async def test_nobody_waits_for_a_witness_that_is_lost(sim):
    batch = await start(sim)
    await until(lambda: len(own_runs(sim)) == 2, "the witnesses")
    await asyncio.sleep(5)
    sim.evict(own_runs(sim)[0].sandbox.pod)
    assert await runs_until_all_pass(sim, batch) == GROUP + 1


@pytest.mark.parametrize("fault", ["refused", "failover"])
@simulated
async def test_a_sandbox_with_half_a_copy_is_replaced(sim, layers, fault):
    copies = []

    async def hang():
        copies.append(1)
        await asyncio.sleep(9999)

    layers.before["PUT"] = hang
    if fault == "refused":
        layers.refuse("PUT", "NoSpace")
    batch = await start(sim)
    if fault == "failover":
        await until(lambda: len(copies) == GROUP - 2, "the copies")
        with sim.no_operator():
            await asyncio.sleep(1)
    assert await runs_until_all_pass(sim, batch) == GROUP
    counts = [each["status"] for each in await sim.list(kinds.EPISODE)]
    assert sorted((each["restarts"], each.get("replacements", 0)) for each in counts) == [
        *[(0, 0)] * 2,
        *[(0, 1)] * (GROUP - 2),
    ]


@simulated
async def test_the_oldest_files_make_room_and_too_many_at_once_are_not_taken(
    sim, layers, monkeypatch
):
    monkeypatch.setattr(shared_setup, "_MAX_TOTAL_BYTES", 15_000)  # each tar has 10,240
    for step, expected in (("a", 2), ("b", 4), ("b", 4), ("a", 6)):
        assert await runs_until_all_pass(sim, await start(sim, env={"STEP": step})) == expected
    layers.before["GET"] = lambda: asyncio.sleep(10)
    assert await runs_until_all_pass(sim, await start(sim, tasks=2), 2 * GROUP) == 6 + 2 + GROUP
