"""The reset/step wrapper tells each ending apart."""

import math

import pytest

from rollcage import InvalidSpec, RollcageError
from rollcage.integrations.gym import SandboxEnv, Turn
from rollcage.kube import kinds
from tests.support.sim import simulated
from tests.support.sim.blocking import with_client

SPEC = {"image": "i", "failure_reward": -1}
GRADED = SPEC | {"reward": {"command": "test -e answer"}}


class Counter(SandboxEnv):
    def begin(self, box):
        return int(box.exec("echo $ROLLCAGE_SEED > count; cat count").stdout)

    def act(self, box, action):
        box.write_file("count", str(count := int(box.read_file("count")) + action))
        return Turn(count, reward=0.25, terminated=count >= 10)


def graded(client, _):
    with SandboxEnv(client, timeout=3, max_steps=4, **GRADED) as env:
        env.reset(options={"env": {"ANSWER": "42"}})
        turn = env.step("echo $ANSWER > answer; cat answer; exit 3")
        assert turn[:4] == ("42\n[exit code 3]", 0, False, False)
        assert env.step("sleep 600")[0] == "[timed out after 3 s]"
        assert env.step(None)[1:4] == (1, True, False)
        with pytest.raises(RollcageError, match="reset"):
            env.step("true")
        with pytest.raises(InvalidSpec, match="command"):
            env.reset(options={"command": "true"})


def cut_short_and_still_graded(client, _):
    with SandboxEnv(client, max_steps=1, **GRADED | {"files": {"long": "x" * 50_000}}) as env:
        env.reset()
        observation, *ending, info = env.step("echo > answer; cat long; echo end")
        assert "\n[...]\n" in observation and observation.endswith("xend\n")
        assert (*ending, info["trainable"]) == (1, False, True, True)


def rewarded_by_its_own_code(client, _):
    with Counter(client, **SPEC) as env:
        assert env.reset(seed=7)[0] == 7
        with pytest.raises(TypeError):
            env.step("a mistake of the trainer's")
        assert env.step(1)[:4] == (8, 0.25, False, False)
        *last, info = env.step(2)
        assert (*last, info["result"].reward) == (10, 0.25, True, False, 0.5)


@pytest.mark.parametrize("episode", [graded, cut_short_and_still_graded, rewarded_by_its_own_code])
@simulated
async def test_an_episode_that_keeps_its_sandbox(sim, episode):
    await with_client(sim, episode)


async def last_step_after(sim, fault):
    async def inject():
        sim.loop.call_later(1, fault, *sim.objects.all(kinds.POD))

    def trainer(client, on_loop):
        with SandboxEnv(client, **GRADED) as env:
            env.reset()
            on_loop(inject)
            return env.step("sleep 600")[1:]

    return await with_client(sim, trainer)


@simulated
async def test_a_crash_is_the_policys_own_doing(sim):
    *ending, info = await last_step_after(sim, lambda pod: sim.nodes.terminate(pod, 2))
    assert (*ending, info["trainable"]) == (-1, True, False, True)


@simulated
async def test_an_eviction_truncates_the_episode_and_gives_no_reward(sim):
    reward, *ending, info = await last_step_after(sim, sim.evict)
    assert math.isnan(reward)
    assert (*ending, info["trainable"], info["result"].reason) == (False, True, False, "Evicted")
