"""An episode's state machine: from its status and what is observed, its next status and step."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto

from rollcage.api import names
from rollcage.api.resources.episode import (
    Attempt,
    EpisodePhase,
    EpisodeSpec,
    EpisodeStatus,
    Submission,
)
from rollcage.api.sandbox.spec import OnBudgetExceeded
from rollcage.api.settings import SandboxSettings
from rollcage.api.verdicts import PREEMPTIONS, Outcome, Reason
from rollcage.rules.conditions import with_condition
from rollcage.rules.endings import (
    Ending,
    budget_exceeded,
    disrupted,
    excused_overrun,
    shorten_message,
    shorten_output,
    trainable_and_reward,
)
from rollcage.rules.episode import checkpoints
from rollcage.rules.episode.commands import StageResult
from rollcage.rules.pods import deadlines
from rollcage.rules.pods.blame import (
    OVERDUE_SECONDS,
    how_pod_ended,
    may_be_a_shutdown,
    naming_memory,
    seconds_until_blamed,
)
from rollcage.rules.pods.isolation import Isolation
from rollcage.rules.pods.starting import Wait, judge_start
from rollcage.views.pods import NodeHealth, Pod

RESTARTING = "Restarting"
_MAX_REPLACEMENT_BACKOFF_SECONDS = 8
# Events drive nearly everything. These catch what only the passing of time changes.
_STARTING_REVISIT_SECONDS = 15
_RUNNING_REVISIT_SECONDS = 60
_SILENT_TRAINER_REVISIT_SECONDS = 1
_QUICK_SCORING_SECONDS = 5
# A step's first commands go before the writes that no trainer waits for.
HEAD_START_SECONDS = 2


class Step(Enum):
    CREATE_POD = auto()
    PROBE_NETWORK = auto()
    PREPARE = auto()
    RUN_POLICY = auto()
    SCORE = auto()
    CHECK_NODE = auto()


STEP_OF_PHASE = {
    EpisodePhase.PENDING: Step.PREPARE,
    EpisodePhase.RUNNING: Step.RUN_POLICY,
    EpisodePhase.SCORING: Step.SCORE,
}


@dataclass(frozen=True)
class Observed:
    """All that is known of the current attempt, beyond its stored status."""

    now: datetime
    # None only if a live read found none, or if the status has no pod's UID yet.
    pod: Pod | None = None
    node: NodeHealth = NodeHealth()  # noqa: RUF009 (it is a tuple)
    # The pod is dead, and its node has been seen to go on without it.
    node_outlived: bool = False
    cancellation: Ending | None = None
    held: bool = False
    # What its trainer has said of this attempt: a reward, and its seconds without the gateway.
    trainer_reward: float | None = None
    trainer_outage: float | None = None
    # It has a trainer that has not been heard from since the budget ran out.
    trainer_is_silent: bool = False
    # Of a job in an Exclusive pool: that it is one, and that its turn has not come.
    is_job: bool = False
    queued: bool = False
    # Why the pod could not be created.
    refusal: Wait | Ending | None = None
    sandbox_warning: str = ""
    waited: float = 0
    isolation: Isolation = Isolation()  # noqa: RUF009 (it is frozen)
    # Of the stage that belongs to the status's phase.
    result: StageResult | None = None
    output: bytes = b""
    # From the sandbox's journal.
    peak_memory_bytes: int = 0
    running_command: str | None = None
    # What is to be scored has been read, so this process no longer needs the pod.
    submission: Submission | None = None
    # It is in the results store too, so no other process needs the pod either.
    submission_stored: bool = False
    pool_trouble: str = ""
    # The number of the last `set_egress` that was dealt with, and why it failed, if it did.
    egress_answer: tuple[int, str | None] | None = None


@dataclass(frozen=True)
class Plan:
    """The step may be taken only once the status is stored."""

    status: EpisodeStatus
    step: Step | None = None
    revisit_in: float | None = None


def pod_name(episode: str, attempt: int, replacements: int = 0) -> str:
    return f"{episode}-a{attempt}" + (f"-r{replacements}" if replacements else "")


def current_attempt(episode: str, status: EpisodeStatus) -> Attempt:
    return status.attempts[-1] if status.attempts else Attempt(pod=pod_name(episode, 0))


def may_lose_pod(
    spec: EpisodeSpec, status: EpisodeStatus, seen: Observed, limits: SandboxSettings
) -> bool:
    """Whether the attempt may be about to lose its pod, which a stale cache must not decide."""
    if not status.attempts or not status.attempts[-1].pod_uid:
        return bool(seen.pod and (seen.pod.is_deleting or not seen.node.healthy))
    if status.attempts[-1].submission_stored:
        return False
    if not (seen.pod and seen.pod.is_usable and seen.node.healthy):
        return True
    life = deadlines.life_to_stay_held(spec, limits.allowance_seconds)
    return seen.held and seen.pod.life_left(seen.now) <= life


def earliest_start(spec: EpisodeSpec, status: EpisodeStatus) -> datetime | None:
    """A trainer can start in a Ready sandbox before the operator has heard of its release."""
    attempt = status.attempts[-1]
    return (attempt.ready_at if spec.command is None else None) or attempt.started_at


def seconds_spent_before(status: EpisodeStatus) -> float:
    return status.attempts[-1].resumed_seconds or 0


def seconds_until_worth_storing(
    spec: EpisodeSpec, old: EpisodeStatus, new: EpisodeStatus, now: datetime
) -> float:
    """A phase that a new leader would find its own way to is stored only if it lasts."""
    is_open_to_trainer = old.phase is EpisodePhase.READY and spec.command is None
    if old.phase is new.phase or not (is_open_to_trainer or old.phase is EpisodePhase.RUNNING):
        return 0
    attempt = new.attempts[-1]
    if new.phase is EpisodePhase.SCORING and not attempt.submission_stored:
        since, seconds = attempt.policy_ended_at, _QUICK_SCORING_SECONDS
    elif new.phase is EpisodePhase.RUNNING and not (attempt.over_budget or attempt.egress_changes):
        since, seconds = attempt.started_at, HEAD_START_SECONDS
    else:  # somebody waits to hear of it
        return 0
    return seconds - (now - since).total_seconds() if since else 0


def decide(
    name: str, spec: EpisodeSpec, status: EpisodeStatus, seen: Observed, limits: SandboxSettings
) -> Plan:
    if status.phase is EpisodePhase.FINISHED:
        return Plan(status)
    return _Decision(name, spec, status, seen, limits).plan()


def refuse(status: EpisodeStatus, ending: Ending, now: datetime) -> EpisodeStatus:
    """Ends an episode whose spec cannot be read."""
    return status if status.phase is EpisodePhase.FINISHED else _finish(status, ending, now)


class _Decision:
    """One call of `decide`. `plan` picks the method for the attempt's phase."""

    def __init__(
        self,
        name: str,
        spec: EpisodeSpec,
        status: EpisodeStatus,
        seen: Observed,
        limits: SandboxSettings,
    ) -> None:
        self.name, self.spec, self.status, self.seen, self.limits = name, spec, status, seen, limits
        attempt = current_attempt(name, status)
        # A pod of the same name with another UID is not the one that this attempt ran in.
        is_ours = seen.pod and attempt.pod_uid in (None, seen.pod.uid)
        self.pod = seen.pod if is_ours and not attempt.submission_stored else None
        # A trainer starts in a Ready sandbox as soon as it has released it, and tells nobody.
        self.may_have_started = attempt.started_at is not None or (
            status.phase is EpisodePhase.READY and spec.command is None and not seen.held
        )
        self.attempt = _describe(attempt, self.pod) if self.pod else attempt

    def plan(self) -> Plan:
        if self.seen.cancellation:
            return self._end(self.seen.cancellation)
        if self.attempt.submission_stored:
            reason, message = self.attempt.reason, self.attempt.message or ""
            return self._scoring(disrupted(Reason(reason), message) if reason else None)
        # How the pod ended comes before any result, which its death may have caused.
        lost = self._pod_ending()
        if self.status.phase is EpisodePhase.SCORING and (self.seen.submission or not lost):
            return self._scoring(lost)
        if lost and self.status.phase is EpisodePhase.RUNNING and not self.seen.result:
            left = checkpoints.notice_left(self.spec, self.pod, self.seen.node, self.seen.now)
            if left > 0 and self.status.restarts < self.spec.max_restarts:
                return Plan(self.status, Step.RUN_POLICY, left)
        if lost and self.pod and may_be_a_shutdown(self.pod, lost) and not self.seen.node_outlived:
            return self._checking_node()
        if lost:
            self.attempt = self.attempt.replace(running_command=self.seen.running_command)
            return self._end(lost)
        if self.pod is None:
            return self._creating()
        if self.status.phase is EpisodePhase.RUNNING:
            return self._running()
        if self.status.phase is EpisodePhase.READY:
            return self._begin(self.pod)
        return self._starting(self.pod)

    def _pod_ending(self) -> Ending | None:
        if self.pod is None:
            vanished = disrupted(Reason.POD_DELETED, "the pod was removed, finalizer and all")
            return vanished if self.attempt.pod_uid else None
        return how_pod_ended(
            self.pod,
            self.seen.node,
            self.seen.now,
            policy_started=self.may_have_started,
            node_lost_seconds=self.limits.node_lost_seconds,
        )

    def _checking_node(self) -> Plan:
        status = self.status
        if status.phase is EpisodePhase.READY and not self.may_have_started:
            # Or a release meanwhile would make its death look like the policy's doing.
            status = self._in_phase(EpisodePhase.PENDING, self.attempt)
        return Plan(status, Step.CHECK_NODE)

    def _creating(self) -> Plan:
        if isinstance(self.seen.refusal, Ending):
            return self._end(self.seen.refusal)
        if self.seen.queued:
            return Plan(self.status)
        if (left := self._backoff_left()) > 0:
            return Plan(self.status, revisit_in=left)
        status = self._waiting_for(self.seen.refusal) if self.seen.refusal else self.status
        return Plan(status, Step.CREATE_POD)

    def _backoff_left(self) -> float:
        status = self.status
        if since := self.attempt.replaced_at:
            backoff = min(status.replacements - 1, _MAX_REPLACEMENT_BACKOFF_SECONDS)
        elif status.restarts and (since := status.attempts[-2].ended_at):
            backoff = min(2 ** (status.restarts - 1), self.limits.max_restart_pause_seconds)
        else:
            return 0
        return (since + timedelta(seconds=backoff) - self.seen.now).total_seconds()

    def _starting(self, pod: Pod) -> Plan:
        seen, timeout = self.seen, self.spec.start_timeout_seconds
        if seen.result and seen.result.setup_failed and seen.is_job and seen.result.ending:
            message = f"on {pod.node}, the health check in {seen.result.ending.message}"
            return self._end(disrupted(Reason.GPU_UNHEALTHY, message))
        if seen.result and seen.result.restore_failure:
            self.attempt = self.attempt.replace(afresh=True)
            return self._replace(disrupted(Reason.RESTORE_FAILED, seen.result.restore_failure))
        if seen.result and seen.result.resumed:
            self.attempt = checkpoints.with_resumed(self.attempt, seen.result.resumed)
        if seen.result:
            return self._end(seen.result.ending) if seen.result.ending else self._begin(pod)
        problem = seen.isolation.problem
        obstacle = judge_start(pod, seen.sandbox_warning, seen.now, seen.waited, timeout, problem)
        if isinstance(obstacle, Ending):
            return self._end(obstacle)
        if seen.isolation.is_closed:
            step = Step.PREPARE if pod.address and pod.sandbox.is_started else None
        else:
            step = Step.PROBE_NETWORK if pod.probe_address else None
        revisit = min(_STARTING_REVISIT_SECONDS, max(timeout - seen.waited, 1))
        return Plan(self._waiting_for(obstacle), step, self._sooner_if_dying(revisit))

    def _begin(self, pod: Pod) -> Plan:
        now = self.seen.now
        life = deadlines.life_to_stay_held if self.seen.held else deadlines.life_needed
        if (slack := pod.life_left(now) - life(self.spec, self.limits.allowance_seconds)) <= 0:
            message = "the pod had waited too long to be given a whole budget"
            return self._end(disrupted(Reason.UNOBSERVED, message))
        if self.seen.held:
            status = self.status
            if status.phase is not EpisodePhase.READY:
                status = self._in_phase(EpisodePhase.READY, self.attempt.replace(ready_at=now))
            return Plan(status, revisit_in=self._sooner_if_dying(slack))
        status = self._in_phase(EpisodePhase.RUNNING, self.attempt.replace(started_at=now))
        return self._go_on(status)

    def _running(self) -> Plan:
        if (result := self.seen.result) is None and self.seen.egress_answer:
            number, problem = self.seen.egress_answer
            answered = {"egress_changes": number, "egress_problem": shorten_message(problem)}
            return self._go_on(self._with(self.attempt.replace(**answered)))
        if result is None:
            return self._go_on(self.status)
        self.attempt = self.attempt.replace(
            policy_ended_at=self.attempt.policy_ended_at or self.seen.now,
            exit_code=result.exit_code,
            actions=result.actions,
            over_budget=result.over_budget or None,
            output=shorten_output(self.seen.output),
        )
        if result.over_budget and self.spec.on_budget_exceeded is not OnBudgetExceeded.EXCLUDE:
            # This would be trained on, and only the trainer knows whether it was cut off.
            if (outage := self.seen.trainer_outage) is None and self.seen.trainer_is_silent:
                return Plan(self._with(self.attempt), revisit_in=_SILENT_TRAINER_REVISIT_SECONDS)
            if excused := excused_overrun(self.spec.budget_seconds, outage or 0):
                return self._end(excused)
        if result.ending and result.ending.outcome is Outcome.COMPLETED:
            return self._end(Ending(Outcome.COMPLETED, score=self.seen.trainer_reward))
        if result.ending:
            return self._end(result.ending)
        return self._go_on(self._in_phase(EpisodePhase.SCORING, self.attempt))

    def _scoring(self, lost: Ending | None) -> Plan:
        taken_away = lost if lost and lost.reason in PREEMPTIONS else None
        if not self.seen.result or not (ending := self.seen.result.ending):
            if self.seen.submission_stored and not self.attempt.submission_stored:
                attempt = self._with_findings().replace(submission_stored=True)
                if taken_away:  # the pod will not be there to say so later
                    attempt = attempt.replace(reason=taken_away.reason, message=taken_away.message)
                return self._go_on(self._with(attempt))
            wait = Wait(Reason.VERIFIER_UNAVAILABLE, self.seen.pool_trouble)
            return self._go_on(self._waiting_for(wait) if wait.message else self.status)
        if ending.outcome is Outcome.COMPLETED and self.attempt.over_budget:
            over = budget_exceeded(self.spec)
            ending = replace(ending, outcome=over.outcome, message=over.message)
        self.attempt = self.attempt.replace(
            grader_preemptions=self.seen.result.grader_preemptions or None
        )
        return self._finish(self._record(taken_away or ending), ending)

    def _go_on(self, status: EpisodeStatus) -> Plan:
        overdue_in = self.pod.life_left(self.seen.now) + OVERDUE_SECONDS + 1 if self.pod else 0
        revisit = self._sooner_if_dying(max(overdue_in, _RUNNING_REVISIT_SECONDS))
        return Plan(status, STEP_OF_PHASE[status.phase], revisit)

    def _sooner_if_dying(self, seconds: float) -> float:
        if self.pod and (until_blamed := seconds_until_blamed(self.pod, self.seen.now)):
            seconds = min(seconds, max(until_blamed, 1))
        if not self.seen.node.unready_since:
            return seconds
        left = self.limits.node_lost_seconds - self.seen.node.unready_seconds(self.seen.now)
        return min(seconds, max(left, 1))

    def _end(self, ending: Ending) -> Plan:
        was_waiting = self.seen.held or self.status.phase is EpisodePhase.READY
        if ending.outcome is Outcome.DISRUPTED and was_waiting and not self.may_have_started:
            return self._replace(ending)
        if self.pod:
            ending = naming_memory(self.pod, ending, self.seen.peak_memory_bytes)
        status = self._record(ending)
        if ending.outcome is not Outcome.DISRUPTED or status.restarts >= self.spec.max_restarts:
            return self._finish(status, ending)
        restarts = len(status.attempts)
        status = status.replace(
            phase=EpisodePhase.PENDING,
            attempts=[*status.attempts, Attempt(pod=pod_name(self.name, restarts))],
            restarts=restarts,
        )
        wait = Wait(RESTARTING, f"{ending.reason}: {ending.message}")
        return Plan(_with_reason(status, wait, self.seen.now), revisit_in=0)

    def _replace(self, ending: Ending) -> Plan:
        now, replacements = self.seen.now, self.status.replacements + 1
        name = pod_name(self.name, self.status.restarts, replacements)
        status = self._with(Attempt(pod=name, replaced_at=now, afresh=self.attempt.afresh))
        status = status.replace(phase=EpisodePhase.PENDING, replacements=replacements)
        wait = Wait(RESTARTING, f"its pod is replaced. {ending.reason}: {ending.message}")
        return Plan(_with_reason(status, wait, now), revisit_in=0)

    def _record(self, ending: Ending) -> EpisodeStatus:
        printed = self.seen.output
        if self.pod and ending.outcome is not Outcome.DISRUPTED:
            # The kubelet keeps the end of a dead container's log.
            printed = self.pod.death.message.encode() or printed
        field = "reward_output" if self.status.phase is EpisodePhase.SCORING else "output"
        attempt = self._with_findings().replace(
            ended_at=self.seen.now,
            outcome=ending.outcome,
            reason=ending.reason,
            message=shorten_message(ending.message),
            **{field: shorten_output(printed)},
        )
        status = self._with(attempt)
        lost = ((a.reason in PREEMPTIONS) + (a.grader_preemptions or 0) for a in status.attempts)
        return status.replace(preemptions=sum(lost))

    def _with_findings(self) -> Attempt:
        """These change as it runs, so they wait for a write that is made anyway."""
        attempt, seen = self.attempt, self.seen
        return attempt.replace(
            peak_memory_bytes=max(seen.peak_memory_bytes, attempt.peak_memory_bytes or 0) or None,
            submission=seen.submission or attempt.submission,
        )

    def _finish(self, status: EpisodeStatus, ending: Ending) -> Plan:
        trainable, reward = trainable_and_reward(ending, self.spec)
        status = _finish(status, ending, self.seen.now).replace(trainable=trainable, reward=reward)
        return Plan(status.replace(rewards=ending.rewards, tests=ending.tests))

    def _waiting_for(self, wait: Wait | None) -> EpisodeStatus:
        """Only a new reason is worth a write. Messages change with every try."""
        reason = self.status.reason
        if (wait.reason if wait else None) == reason or (not wait and reason == RESTARTING):
            return self.status
        return _with_reason(self._with(self.attempt), wait, self.seen.now)

    def _in_phase(self, phase: EpisodePhase, attempt: Attempt) -> EpisodeStatus:
        return _with_reason(self._with(attempt).replace(phase=phase), None, self.seen.now)

    def _with(self, attempt: Attempt) -> EpisodeStatus:
        return self.status.replace(
            attempts=checkpoints.with_losses([*self.status.attempts[:-1], attempt])
        )


def _describe(attempt: Attempt, pod: Pod) -> Attempt:
    return attempt.replace(
        pod=pod.name,
        pod_uid=pod.uid,
        address=pod.address or attempt.address,
        nonce=pod.annotation(names.NONCE_ANNOTATION),
        pool=pod.label(names.CLAIMED_LABEL),
        node=pod.node,
        created_at=pod.created_at,
        image_digest=pod.sandbox.image_id or attempt.image_digest,
    )


def _with_reason(status: EpisodeStatus, wait: Wait | None, now: datetime) -> EpisodeStatus:
    reason, message = (wait.reason, wait.message) if wait else (status.phase.value, "")
    ready = status.phase is not EpisodePhase.PENDING
    conditions = with_condition(status.conditions, "Ready", ready, reason, message, now)
    return status.replace(
        reason=wait.reason if wait else None,
        message=shorten_message(message),
        conditions=with_condition(conditions, "Complete", False, status.phase.value, "", now),
    )


def _finish(status: EpisodeStatus, ending: Ending, now: datetime) -> EpisodeStatus:
    conditions = with_condition(status.conditions, "Ready", False, "Finished", "", now)
    return status.replace(
        phase=EpisodePhase.FINISHED,
        outcome=ending.outcome,
        reason=ending.reason,
        message=shorten_message(ending.message),
        trainable=False,
        conditions=with_condition(
            conditions, "Complete", True, ending.outcome.value, ending.message or "", now
        ),
    )
