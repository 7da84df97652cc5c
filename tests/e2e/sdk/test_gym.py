"""The reset/step wrapper on a real sandbox. Its other endings are tested in process."""

import asyncio

from rollcage import Client
from rollcage.integrations.gym import SandboxEnv
from tests.support.lab import BUSYBOX

SPEC = {"image": BUSYBOX, "runtime_class_name": "runc", "reward": {"command": "grep -qx 42 answer"}}


async def test_an_episode_is_stepped_and_graded(lab):
    def episode():
        with Client(lab.namespace) as client, SandboxEnv(client, **SPEC) as env:
            env.reset(options={"env": {"ANSWER": "42"}})
            turn = env.step("echo $ANSWER | tee answer; exit 3")
            assert turn[:4] == ("42\n[exit code 3]", 0, False, False)
            observation = env.step("seq 9999")[0]
            assert "\n[...]\n" in observation and observation.endswith("9999\n")
            assert env.step(None)[1:4] == (1, True, False)

    await asyncio.to_thread(episode)
