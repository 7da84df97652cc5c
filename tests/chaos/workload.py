"""Episodes whose right verdicts are known beforehand.

Setup, the policy and the grader each begin by calling the harness, and go on only when it answers.
So it counts how often each ran, and knows that a pod which it disrupts had no verdict yet.
"""

from tests.support.lab import TO_HARNESS, sh

STAGES = ("setup", "policy", "reward")
ROLLOUTS = 4
FAILURE_REWARD = -1
_HOUR = 3600
# What a policy may do to itself, and the reason that it must be given.
_MISDEEDS = {
    7: ("kill -SEGV 1; sleep 600", "Crashed"),
    15: ("tail /dev/zero", "OutOfMemory"),
}
_TASKS_IN_CYCLE = 20
_SETUP = "mkdir -p /w; : >/w/stale"
# Done before the policy calls in, so that a checkpoint holds it. A restart that finds `begun`
# leans on the rest having been restored too.
_FIRST_HALF = (
    "cd /w; [ -e begun ] || { rm -f stale; ln -sf half link; "
    f"echo $((ROLLCAGE_TASK_ID * {ROLLOUTS} + ROLLCAGE_ROLLOUT)) >half; : >begun; }}"
)
# More than a connection buffers, and never the same twice.
_CHURN = "head -c 16000000 /dev/urandom >large; while date >clock; do sleep 1; done &"


def expected(task, rollout):
    """The outcome, the reason and the reward."""
    if misdeed := _MISDEEDS.get(int(task) % _TASKS_IN_CYCLE):
        return "PolicyFailed", misdeed[1], FAILURE_REWARD
    return "Completed", None, int(task) * ROLLOUTS + rollout


def last_stage(task):
    return "policy" if int(task) % _TASKS_IN_CYCLE in _MISDEEDS else "reward"


def tasks(numbers, harness, large=False):
    def task(number):
        act, _ = _MISDEEDS.get(number % _TASKS_IN_CYCLE, ("cat link >answer", None))
        script = f"{_FIRST_HALF}; {_CHURN * large} {_call(harness, 'policy')} && {{ {act}; }}"
        return {"id": str(number), "command": sh(script)}

    return [task(number) for number in numbers]


def template(lab, harness, **spec):
    return lab.sandbox(
        "false",
        f"{_call(harness, 'reward')} && [ ! -e /w/stale ] && cat /w/answer >$ROLLCAGE_REWARD_FILE",
        setup=sh(f"{_SETUP}; {_call(harness, 'setup')}"),
        checkpoint={"paths": ["/w"], "everySeconds": 5, "noticeSeconds": 3},
        reward={"timeoutSeconds": _HOUR, "range": [0, 2**32]},
        network=TO_HARNESS,
        resources={"memory": "64Mi"},
        budgetSeconds=_HOUR,
        startTimeoutSeconds=_HOUR,
        maxRestarts=20,
        failureReward=FAILURE_REWARD,
        **spec,
    )


def _call(harness, stage):
    who = "$HOSTNAME/$ROLLCAGE_TASK_ID/$ROLLCAGE_ROLLOUT/$ROLLCAGE_ATTEMPT"
    return f'wget -qO- "{harness}/{stage}/{who}"'
