"""Trainers that tests run as processes of their own: python -m tests.support.trainers NAME ARGS."""

import asyncio
import json
import signal
import sys
from pathlib import Path

from rollcage import AsyncClient, Client
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from tests.support import faults
from tests.support.lab import BUSYBOX
from tests.support.wire import Wire

SANDBOX = {"image": BUSYBOX, "runtime_class_name": "runc"}
ROLLOUTS, COMMANDS = 8, 20


def right_reward(task, rollout):
    return (int(task) * ROLLOUTS + rollout) * COMMANDS


async def evicted_step(namespace, tasks):
    """All are at their tenth command at once. Then every tenth loses its pod."""
    at_midway, everyone_is_there = set(), asyncio.Event()

    async def policy(box):
        number = int(box.task) * ROLLOUTS + box.rollout
        for command in range(COMMANDS):
            if command == COMMANDS // 2 and box.attempt == 0:
                at_midway.add(number)
                if len(at_midway) == int(tasks) * ROLLOUTS:
                    everyone_is_there.set()
                await everyone_is_there.wait()
                if number % 10 == 0:
                    pod = await kube.get(kinds.POD, namespace, f"{box.name}-a0")
                    await faults.evict(kube, pod)
                    await box.exec("sleep 600")
            assert (await box.exec(f"echo {number} >>/tmp/sum")).exit_code == 0

    grader = "awk '{s += $1} END {print s}' /tmp/sum >$ROLLCAGE_REWARD_FILE"
    async with Kube(await Credentials.load()) as kube, AsyncClient(namespace) as client:
        step = await client.batch(
            range(int(tasks)),
            rollouts_per_task=ROLLOUTS,
            reward={"command": grader, "range": [0, 1e9]},
            **SANDBOX,
        )
        results = [result async for group in step.run(policy) for result in group.results]
        return {
            "direct": client._connection.is_direct,
            "episodes": [[r.task, r.rollout, r.reward, r.trainable, r.restarts] for r in results],
        }


async def cut_connections(namespace, count):
    """Must run where pod addresses can be reached."""
    from rollcage.sdk._internal import connection

    async with AsyncClient(namespace) as client, client.sandbox(**SANDBOX) as box:
        url = connection.pod_url(box._attempt.episode["status"]["attempts"][0]["address"])
        async with Wire(url.host, url.port, mean_bytes=1500) as wire:
            connection.pod_url = lambda _: url.with_host("127.0.0.1").with_port(wire.port)

            async def append(numbers):
                for n in numbers:
                    done = await box.exec(f"echo {n} >>/tmp/lines; seq {n} {n + 50}")
                    assert done.stdout.split() == [b"%d" % k for k in range(n, n + 51)]

            await asyncio.gather(*(append(range(n, int(count), 10)) for n in range(10)))
            lines = (await box.exec("cat /tmp/lines")).stdout.split()
        return {"lines": sorted(map(int, lines)), "cuts": wire.cuts}


def large_file(namespace, runtime, folder, mebibytes):
    def peak():
        # Not getrusage, whose peak starts at that of the process which started this one.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10

    source, copy = Path(folder, "source"), Path(folder, "copy")
    with source.open("wb") as file:
        for number in range(int(mebibytes)):
            file.write(number.to_bytes(4) * (1 << 18))
    spec = SANDBOX | {"runtime_class_name": runtime, "resources": {"disk": "3Gi", "memory": "2Gi"}}
    with Client(namespace) as client, client.sandbox(**spec) as box:
        box.exec("true")
        before = peak()
        box.upload(source, "/tmp/large")
        box.download("/tmp/large", copy)
        endless = box.exec("head -c 500000000 /dev/zero")
        status = box.exec("grep VmHWM /proc/1/status").stdout.split()
    return {
        "client_grew_mib": peak() - before,
        "agent_peak_mib": int(status[1]) >> 10 if status else None,
        "retained_mib": len(endless.stdout) >> 20,
    }


def until_killed(namespace, lease_seconds):
    client = Client(namespace, lease_seconds=int(lease_seconds))
    boxes = [client.sandbox(detached=detached, **SANDBOX) for detached in (False, True)]
    for box in boxes:
        box.exec("echo written >/tmp/note")
    print(json.dumps([box.name for box in boxes]), flush=True)
    signal.pause()


if __name__ == "__main__":
    answer = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(asyncio.run(answer) if asyncio.iscoroutine(answer) else answer))
