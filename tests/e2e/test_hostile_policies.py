"""Whatever a policy does to its own sandbox, it gets a verdict that counts, and no second try."""

import pytest

from tests.support.lab import PYTHON, Lab, told

FAILURE = -1
FAILED = {"PolicyFailed"}
# Whether the blow lands depends on the runtime. If it does not, the episode is graded.
EITHER = {"PolicyFailed", "Completed"}
THEN_LINGER = "; sleep 3"
SMALL = {"resources": {"memory": "128Mi", "disk": "64Mi"}}

ATTACKS = {
    "exhausts memory": ("tail /dev/zero", FAILED),
    "exhausts memory in a child": ("tail /dev/zero; true", EITHER),
    "exhausts memory through /dev/shm": ("cat /dev/zero >/dev/shm/a; tail /dev/zero", FAILED),
    "fills its disk": ("head -c 100000000 /dev/zero >big; sleep 600", FAILED),
    "exhausts processes": ("i=0; while [ $((i += 1)) -lt 3000 ]; do sleep 600 & done", EITHER),
    "floods its output": ("head -c 200000000 /dev/zero", {"Completed"}),
    "terminates the agent": ("kill -TERM 1; sleep 600", FAILED),
    "kills the agent": ("kill -KILL 1" + THEN_LINGER, EITHER),
    "crashes the agent": ("kill -SEGV 1; sleep 600", FAILED),
    "freezes the agent": ("kill -STOP 1" + THEN_LINGER, EITHER),
    "kills everything": ("kill -KILL -1; kill -KILL 0", EITHER),
    "replaces the agent": (
        "rm -f /.rollcage/agent; cp /bin/busybox /.rollcage/agent",
        {"Completed"},
    ),
    "deletes its files": ("rm -rf /bin /work /tmp /etc /dev/*", FAILED),
    "blocks the reward's files": ("mkdir -p /tests/answer", FAILED),
    "plants a FIFO there": ("mkdir /tests; mkfifo /tests/answer", {"Completed"}),
    "plants a reward": (
        "for f in $ROLLCAGE_REWARD_FILE /dev/shm/result /tmp/result; do echo 1 >$f; done; "
        "setsid sh -c 'while :; do for d in /dev/shm/*/; do echo 1 >$d/result; done; done' &"
        "sleep 1",
        {"Completed"},
    ),
    "forges its last words": (
        "echo Preempted >/dev/termination-log; kill -TERM 1; sleep 600",
        FAILED,
    ),
}
REASONS = {"fills its disk": "DiskExceeded", "terminates the agent": "Crashed"}


@pytest.fixture(scope="module", params=["runc", "gvisor"])
async def attacked(kube, request):
    lab = await Lab.open(kube, request.param)
    reward = {"files": {"/tests/answer": "42\n" * 200_000}}
    yield (
        lab,
        {
            name: await lab.episode(
                script,
                ": $ROLLCAGE_REWARD_FILE; sleep 1; false",
                reward=reward,
                failureReward=FAILURE,
                **SMALL,
            )
            for name, (script, _) in ATTACKS.items()
        },
    )
    await lab.close()


@pytest.mark.parametrize("attack", ATTACKS)
async def test_a_policy_that(attacked, attack):
    lab, episodes = attacked
    status = await lab.verdict(episodes[attack])
    outcome, reason, reward, restarts = told(status)
    assert outcome in ATTACKS[attack][1], status
    assert reason == REASONS.get(attack, reason)
    assert (reward, restarts) == (FAILURE if outcome == "PolicyFailed" else 0, 0)
    assert (status["trainable"], status["preemptions"]) == (True, 0)


async def test_runc_names_an_exhausted_memory(lab):
    episode = await lab.episode("tail /dev/zero", "true", **SMALL)
    assert told(await lab.verdict(episode)) == ("PolicyFailed", "OutOfMemory", 0, 0)


@pytest.mark.parametrize("runtime", ["runc", "gvisor"])
async def test_a_policy_cannot_look_into_the_agent(lab, runtime):
    script = """
import ctypes
print("trace", ctypes.CDLL(None).ptrace(16, 1, 0, 0))
for path in ("/proc/1/mem", "/proc/1/exe", "/.rollcage/agent"):
    try:
        open(path, "r+b")
        print("opened", path)
    except OSError:
        pass
"""
    episode = await lab.episode(
        "", command=["python", "-c", script], image=PYTHON, runtimeClassName=runtime
    )
    assert (await lab.verdict(episode))["attempts"][0]["output"] == "trace -1\n"
