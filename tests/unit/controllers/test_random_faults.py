"""Hypothesis runs a batch on the real controllers, with faults, crashes and stale caches."""

import asyncio
import contextlib

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rollcage.kube import kinds
from rollcage.views.fields import is_deleting
from tests.support.sim import Simulation
from tests.support.sim.audit import Audit

SCORE = 0.75
# What can happen to a pod, by the reason that its attempt must then get.
FAULTS = {
    "Preempted": lambda sim, pod: sim.preempt(pod),
    "Evicted": lambda sim, pod: sim.evict(pod),
    "PodDeleted": lambda sim, pod: sim.objects.delete(pod),
    "Crashed": lambda sim, pod: sim.nodes.terminate(pod, 137),
}
_DOWN_SECONDS = 2
moments = st.sampled_from([0, 0.0005, 0.002, 0.1, 1, 4, 9])


class BatchUnderFaults(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._exits = contextlib.ExitStack()
        self._simulation = self._exits.enter_context(Simulation())
        self.sim, self.batch, self.crashes = self._simulation.sim, None, 0
        self.audit = Audit(self.sim, SCORE)

    def do(self, action, then_wait):
        async def run():
            if asyncio.iscoroutine(started := action()):
                await started
            await asyncio.sleep(then_wait)

        self._simulation.run(run())

    @initialize(
        rollouts=st.integers(1, 3),
        extra=st.sampled_from([None, 1]),
        parallelism=st.sampled_from([None, 2]),
        max_restarts=st.integers(0, 2),
        hold=st.booleans(),
    )
    def create(self, rollouts, extra, parallelism, max_restarts, hold):
        template = self.sim.sandbox("sleep 12", f"sleep 2; reward {SCORE}")
        optional = {"spareRolloutsPerTask": extra, "parallelism": parallelism}
        spec = {name: value for name, value in optional.items() if value}
        spec |= {"rolloutsPerTask": rollouts, "hold": hold, "run": "r"}
        self.batch = self._simulation.run(
            self.sim.batch(template | {"maxRestarts": max_restarts}, **spec)
        )
        self.is_held = hold

    @rule(wait=moments)
    def release(self, wait):
        self.is_held = False
        self.do(lambda: self.sim.kube.merge(self.batch, {"spec": {"hold": False}}), wait)

    @rule(write=st.integers(0, 8), lands=st.booleans(), wait=moments)
    def crash_the_operator(self, write, lands, wait):
        self.crashes += 1
        self.do(lambda: self.sim.crash_at_write(write, lands, _DOWN_SECONDS), wait)

    @rule(
        kind=st.sampled_from([kinds.POD, kinds.EPISODE, kinds.BATCH]), lag=st.sampled_from([0, 1])
    )
    def slow_a_watch(self, kind, lag):
        self.sim.world.api.watch_lag[kind] = lag

    @rule(seconds=st.sampled_from([0, 0.05]))
    def slow_the_writes(self, seconds):
        self.sim.write_seconds = seconds

    @rule(choice=st.integers(0, 3), fault=st.sampled_from(sorted(FAULTS)), wait=moments)
    def end_a_pod(self, choice, fault, wait):
        """Before its policy has started, a crash is nobody's fault: test_starting.py has that."""
        pods = [
            pod
            for pod in self.sim.objects.all(kinds.POD)
            if pod["status"]["phase"] == "Running" and not is_deleting(pod)
            if fault != "Crashed" or "policy" in self.sim.sandbox_of(pod).processes
        ]
        if pods:
            pod = pods[choice % len(pods)]
            self.audit.faults[pod["metadata"]["uid"]] = fault
            self.do(lambda: FAULTS[fault](self.sim, pod), wait)

    @rule(choice=st.integers(0, 3), wait=moments)
    def delete_an_episode(self, choice, wait):
        if episodes := self.sim.objects.all(kinds.EPISODE):
            self.do(lambda: self.sim.objects.delete(episodes[choice % len(episodes)]), wait)

    @rule(seconds=st.integers(1, 10))
    def pass_time(self, seconds):
        self.do(lambda: None, seconds)

    @invariant()
    def only_the_policy_earns_a_reward_and_each_loss_is_counted_once(self):
        self.audit.check_episodes()

    @invariant()
    def a_held_batch_spends_nothing(self):
        if self.is_held:
            assert not self.sim.commands
            statuses = [episode["status"] for episode in self.audit.episodes.values()]
            assert not any(each["restarts"] or each["preemptions"] for each in statuses)

    @invariant()
    def parallelism_and_the_size_of_a_group_hold(self):
        spec, episodes = self.batch["spec"], self.audit.episodes.values()
        trainable = sum(each["status"].get("trainable", False) for each in episodes)
        assert trainable <= spec["rolloutsPerTask"]
        unfinished = sum("outcome" not in each["status"] for each in episodes)
        assert unfinished <= spec.get("parallelism", unfinished)

    def teardown(self):
        """Left in peace, it gets every verdict, stores all, and leaves no pod."""
        with self._exits:
            if self.batch:
                self.release(0)
                self._simulation.run(self.sim.settled(self.batch))
                ended = self.sim.objects.current(self.batch)
                self.audit.check_the_end(
                    ended, slack_seconds=1 + min(self.crashes, 2) * _DOWN_SECONDS
                )


TestBatchUnderFaults = BatchUnderFaults.TestCase
TestBatchUnderFaults.settings = settings(
    max_examples=40,
    stateful_step_count=16,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
