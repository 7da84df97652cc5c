"""rules.episode against a model of the cluster, with crashes, stale reads and lost answers."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rollcage.api.resources.episode import EpisodeStatus
from rollcage.api.verdicts import Outcome
from rollcage.rules.endings import Ending
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.commands import StageResult
from rollcage.rules.episode.state_machine import Limits, Seen, Step
from rollcage.views.pods import Pod
from tests.unit.builders import at, died, episode_spec, pod

SCORE, FAILURE = 0.75, -1
# What can happen to a pod: how it then looks, and the reason that its attempt must get.
ENDS = {
    "Preempted": lambda **who: died(0, deleting=True, disruption="PreemptionByScheduler", **who),
    "Evicted": lambda **who: died(reason="Evicted", disruption="TerminationByKubelet", **who),
    "PodDeleted": lambda **who: pod(deleting=True, **who),
    "Unobserved": lambda **who: died(reason="DeadlineExceeded", **who),
    "Crashed": died,
}
RESULTS = {
    Step.PREPARE: StageResult(),
    Step.RUN_POLICY: StageResult(exit_code=0),
    Step.SCORE: StageResult(Ending(Outcome.COMPLETED, score=SCORE)),
}
# The operator does three things in turn, and can die after any of them.
WRITE, ACT, RELEASE = 1, 2, 3


class Episode(RuleBasedStateMachine):
    @initialize(max_restarts=st.integers(0, 3), held=st.booleans())
    def create(self, max_restarts, held):
        self.held = held
        self.spec = episode_spec(
            maxRestarts=max_restarts, failureReward=FAILURE, reward={"command": ["grade"]}
        )
        self.clock, self.uids = 0, iter(range(10**6))
        self.statuses, self.pods = [EpisodeStatus()], {}
        self.snapshots = [{}]
        # The truth, by pod UID: how it ended, and the attempt whose policy ran in it.
        self.ends, self.policies = {}, {}
        self.restart_operator()

    @rule()
    def restart_operator(self):
        self.results = {}

    @rule()
    def release(self):
        self.held = False

    @rule(seconds=st.integers(1, 10))
    def pass_time(self, seconds):
        self.clock = min(self.clock + seconds, 600)

    @rule(end=st.sampled_from(sorted(ENDS)))
    def end_the_pod(self, end):
        name = rules.current_attempt("e", self.statuses[-1]).pod
        if name in self.pods and (uid := self.pods[name]["metadata"]["uid"]) not in self.ends:
            if end == "Crashed" and uid not in self.policies:
                return
            self.ends[uid], number = end, Pod(self.pods[name]).number
            self.change_pods(self.pods | {name: ENDS[end](name=name, uid=uid, number=number)})

    @rule()
    def reconcile_well(self):
        self.reconcile(0, 0, RELEASE)

    @rule(lag=st.integers(0, 6), pod_lag=st.integers(0, 6), until=st.integers(0, RELEASE))
    def reconcile(self, lag, pod_lag, until):
        version = max(len(self.statuses) - 1 - lag, 0)
        status = self.statuses[version]
        attempt = rules.current_attempt("e", status)
        cached = self.snapshots[max(len(self.snapshots) - 1 - pod_lag, 0)].get(attempt.pod)
        if attempt.pod_uid and (not cached or cached["metadata"]["uid"] != attempt.pod_uid):
            cached = self.pods.get(attempt.pod)  # the live read
        uid = cached and cached["metadata"]["uid"]
        result = self.results.get((uid, rules.STEP_OF_PHASE.get(status.phase)))
        seen = Seen(at(self.clock), Pod(cached) if cached else None, result=result, held=self.held)
        plan = rules.decide("e", self.spec, status, seen, Limits(90, 60))

        if until >= WRITE and plan.status != status:
            if version != len(self.statuses) - 1:
                return  # 409
            self.statuses.append(EpisodeStatus.from_stored(plan.status.to_json()))
        if until >= ACT and plan.step:
            self.act(plan, attempt.pod, uid)
        if until >= RELEASE:
            kept = {
                n: p for n, p in self.pods.items() if not rules.may_release(plan.status, Pod(p))
            }
            self.change_pods(kept)
        else:
            self.restart_operator()

    def act(self, plan, name, uid):
        if plan.step is Step.CREATE_POD:
            if name not in self.pods:
                new = pod(name, f"uid-{next(self.uids)}", number=rules.pod_number(plan.status))
                self.change_pods(self.pods | {name: new})
        elif uid not in self.ends and any(p["metadata"]["uid"] == uid for p in self.pods.values()):
            self.results[uid, plan.step] = RESULTS[plan.step]
            if plan.step is Step.RUN_POLICY:
                self.policies[uid] = plan.status.restarts

    def change_pods(self, pods):
        if pods != self.pods:
            self.pods = pods
            self.snapshots.append(pods)

    @invariant()
    def a_policy_runs_in_one_pod_for_each_attempt_and_never_unrecorded(self):
        attempts = self.statuses[-1].attempts
        assert all(attempts[number].pod_uid == uid for uid, number in self.policies.items())

    @invariant()
    def the_counts_are_those_of_the_truth(self):
        status = self.statuses[-1]
        lost = [attempt for attempt in status.attempts if attempt.outcome is Outcome.DISRUPTED]
        assert all(attempt.reason == self.ends[attempt.pod_uid] for attempt in lost)
        assert status.preemptions == sum(attempt.reason != "Unobserved" for attempt in lost)
        assert status.restarts == max(len(status.attempts) - 1, 0) <= self.spec.max_restarts
        assert lost[: status.restarts] == status.attempts[: status.restarts]

    @invariant()
    def only_the_policy_earns_a_reward(self):
        status = self.statuses[-1]
        if status.outcome is Outcome.POLICY_FAILED:
            assert (status.reward, self.ends[status.attempts[-1].pod_uid]) == (FAILURE, "Crashed")
        elif status.outcome is Outcome.COMPLETED:
            assert (status.reward, status.trainable) == (SCORE, True)
        elif status.outcome:
            assert (status.outcome, status.restarts) == ("Disrupted", self.spec.max_restarts)
            assert (status.reward, status.trainable) == (None, False)

    @invariant()
    def a_held_episode_spends_nothing(self):
        status = self.statuses[-1]
        if self.held:
            assert not (self.policies or status.restarts or status.preemptions or status.outcome)

    @invariant()
    def a_verdict_is_final(self):
        assert not any(status.outcome for status in self.statuses[:-1])

    def teardown(self):
        """Left in peace, it always gets to a verdict and leaves no pod."""
        if hasattr(self, "spec"):
            self.release()
            for _ in range(12):
                self.clock += 10
                self.reconcile_well()
            assert self.statuses[-1].outcome
            assert not self.pods
            self.the_counts_are_those_of_the_truth()
            self.only_the_policy_earns_a_reward()


TestEpisode = Episode.TestCase
TestEpisode.settings = settings(
    max_examples=200, stateful_step_count=60, derandomize=True, deadline=None
)
