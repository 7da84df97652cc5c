"""The larger faults of a run: of nodes, the API server and the operator."""

import asyncio
import random
import signal
import time

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.local import chart, layout
from rollcage.views.fields import label
from rollcage.views.pods import Pod
from tests.chaos import workload
from tests.support import faults, operator
from tests.support.lab import patiently, until

_OUTAGE_SECONDS = 15
# Less than the gateway's liveness probe allows.
_STALL_SECONDS = 25


class Script:
    def __init__(self, run):
        self.run, self.kube, self.lab, self.record = run, run.kube, run.lab, run.record

    async def follow(self):
        dice = random.Random(self.run.seed)
        steps = [self.lose_leader, self.restart_api_server, self.throttle]
        while steps := steps + [kind for kind in faults.NODE_FAULTS if self.run.lacks(kind)]:
            dice.shuffle(steps)
            for step in steps:
                async with self.run.calm:
                    if callable(step):
                        await step()
                    else:
                        await self.fail_node(step, dice.choice(layout.NODES))
            steps = []
        self.run.script_done = True

    async def fail_node(self, kind, node):
        async def residents():
            # A pod being deleted counts too: its end must be stored before the node changes it.
            pods = map(Pod, await self.lab.list(kinds.POD))
            return {p.name for p in pods if p.node == node and p.json["metadata"].get("finalizers")}

        async def are_enough():
            return len(await residents() & self.run.held) >= self.run.size.pods_on_failing_node

        async def are_all_held():
            first = await residents()
            await asyncio.sleep(1)  # for a binding that was in flight when the node was cordoned
            return (
                first <= self.run.held | self.run.parked and first == await residents() and [first]
            )

        async def are_counted():
            return not victims & await residents()

        inject, reason = faults.NODE_FAULTS[kind]
        self.run.failing_node = node
        (other,) = set(layout.NODES) - {node}
        async with faults.cordoned(self.kube, other):
            await until(are_enough, f"pods to gather on {node}")
        # A spare could be claimed just as its node fails, and the record could not know of it.
        await self.run.scale_pool(0)
        async with faults.cordoned(self.kube, node):
            (victims,) = await until(are_all_held, f"the pods on {node} to be held")
            for victim in victims:
                self.run.note(victim, kind, reason)
            self.run.say(f"{kind} of {node}, under {len(victims)} pods")
            async with inject(self.kube, node):
                await until(are_counted, f"the pods on {node} to be counted")
                self.run.held -= victims
                self.run.failing_node = None
        self.record.events[kind] += 1
        await self.run.scale_pool(self.run.size.spares)

    async def restart_api_server(self):
        self.run.say(f"the API server is down for {_OUTAGE_SECONDS} s")
        async with faults.api_outage(self.kube):
            await asyncio.sleep(_OUTAGE_SECONDS)
        await patiently(lambda: operator.leader(self.kube), "the API server")
        self.record.events["API-server restart"] += 1

    async def throttle(self):
        async def has_bitten():
            await self.run.submit(self.run.size.tasks_in_batch)
            await asyncio.sleep(10)
            return await faults.requests_throttled()

        async with faults.throttled():
            self.record.events["429 answer to the operator"] = await until(has_bitten, "a 429")
        self.run.say("the operator was throttled")

    async def lose_leader(self):
        """While it sends a checkpoint. Its pod goes too, so it is the standby that takes over."""

        def is_saved(pod):
            folder = layout.RESULTS / "v1" / self.lab.namespace / key_of(batch)[1]
            is_in_policy = self.record.commands[pod.name, "policy"]
            episode = label(pod.json, names.EPISODE_LABEL)
            return is_in_policy and any(folder.glob(f"*/checkpoints/{episode}/attempt-0-?"))

        async def victims():
            own = (
                p
                for p in await self.run.live_pods()
                if label(p.json, names.BATCH_LABEL) == key_of(batch)[1]
            )
            return len(found := list(filter(is_saved, own))) == workload.ROLLOUTS and found

        batch = await self.run.submit(1, lingering=True)
        pods = await until(victims, "checkpoints")
        await operator.settled()
        name, died = await until(self.kill_leader_as_it_sends, "a checkpoint to be half sent")
        for pod in pods:
            self.run.note(pod.name, "forced deletion", "PodDeleted")
            await faults.force_delete(self.kube, pod.json)
        self.record.events["kill during a checkpoint"] += 1

        async def is_replaced():
            return (await operator.lease(self.kube)).get("holderIdentity") not in (name, None)

        await until(is_replaced, "a new leader")
        self.record.takeover_seconds.append(round(time.monotonic() - died, 1))
        self.run.say(f"the leader died, and was replaced in {self.record.takeover_seconds[-1]} s")
        # The next fault may keep the store away for longer than a restart waits for it.
        await until(lambda: self.run.has_finished(batch), "the episodes to resume")

    async def kill_leader_as_it_sends(self):
        """None if it sent nothing: a new leader reads first, and that is stalled too."""

        async def stop_leader():
            name = await operator.leader(self.kube)
            return await is_sending() and operator.send_signal(name, signal.SIGSTOP) and name

        async with operator.stalled_gateway(self.kube) as is_sending:
            try:
                name = await asyncio.wait_for(until(stop_leader, "an upload"), _STALL_SECONDS)
            except TimeoutError:
                return None
            died = time.monotonic()
            leader = await self.kube.get(kinds.POD, chart.NAMESPACE, name)
            await faults.force_delete(self.kube, leader)
            operator.send_signal(name, signal.SIGKILL)
        return name, died

    async def kill(self):
        """At any moment, whatever else is going on."""
        dice, event = random.Random(self.run.seed), "SIGKILL of the leader"
        while self.record.events[event] < self.run.size.operator_kills:
            await asyncio.sleep(self.run.size.seconds_between_kills * dice.uniform(0.5, 1.5))
            name = await patiently(lambda: operator.leader(self.kube), "a leader")
            await asyncio.sleep(dice.uniform(0, 5))
            self.record.events[event] += operator.send_signal(name, signal.SIGKILL)
