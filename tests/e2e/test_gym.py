"""The reset/step wrapper."""

import asyncio
import math

import pytest

from rollcage import Client, InvalidSpec, RollcageError
from rollcage.integrations.gym import SandboxEnv, Turn
from rollcage.kube import kinds
from tests.support import faults
from tests.support.lab import BUSYBOX

SPEC = {"image": BUSYBOX, "runtime_class_name": "runc", "failure_reward": -1}
GRADED = SPEC | {"reward": {"command": "grep -qx 42 answer"}}


class Counter(SandboxEnv):
    def begin(self, box):
        return int(box.exec("echo $ROLLCAGE_SEED | tee count").stdout)

    def act(self, box, action):
        box.write_file("count", str(count := int(box.read_file("count")) + action))
        return Turn(count, reward=0.25, terminated=count >= 10)


def graded(client):
    with SandboxEnv(client, timeout=3, max_steps=4, **GRADED) as env:
        env.reset(options={"env": {"ANSWER": "42"}})
        assert env.step("echo $ANSWER | tee answer; exit 3")[:4] == (
            "42\n[exit code 3]", 0, False, False,
        )  # fmt: skip
        assert env.step("sleep 600")[0] == "[timed out after 3 s]"
        assert env.step(None)[1:4] == (1, True, False)
        with pytest.raises(RollcageError, match="reset"):
            env.step("true")
        with pytest.raises(InvalidSpec, match="command"):
            env.reset(options={"command": "true"})


def cut_short_and_still_graded(client):
    with SandboxEnv(client, max_steps=1, **GRADED) as env:
        env.reset()
        observation, *ending, info = env.step("echo 42 >answer; seq 9999")
        assert "\n[...]\n" in observation and observation.endswith("9999\n")
        assert (*ending, info["trainable"]) == (1, False, True, True)


def rewarded_by_its_own_code(client):
    with Counter(client, **SPEC) as env:
        assert env.reset(seed=7)[0] == 7
        with pytest.raises(TypeError):
            env.step("a mistake of the trainer's")
        assert env.step(1)[:4] == (8, 0.25, False, False)
        *last, info = env.step(2)
        assert (*last, info["result"].reward) == (10, 0.25, True, False, 0.5)


def crashed(client):
    with SandboxEnv(client, **GRADED) as env:
        env.reset()
        _, *ending, info = env.step("kill 1; sleep 600")
        assert (*ending, info["trainable"]) == (-1, True, False, True)


async def evicted(lab, client):
    with SandboxEnv(client, **GRADED) as env:
        _, info = await asyncio.to_thread(env.reset)
        episode = await lab.kube.get(kinds.EPISODE, lab.namespace, info["episode"])
        await faults.evict(lab.kube, await lab.pod_in(episode))
        _, reward, *ending, info = await asyncio.to_thread(env.step, "sleep 600")
    assert math.isnan(reward)
    assert (*ending, info["trainable"], info["result"].reason) == (False, True, False, "Evicted")


async def test_each_ending_is_told_apart(lab):
    with Client(lab.namespace) as client:
        episodes = (graded, cut_short_and_still_graded, rewarded_by_its_own_code, crashed)
        await asyncio.gather(
            evicted(lab, client), *(asyncio.to_thread(episode, client) for episode in episodes)
        )
