"""`reward.fresh`: what a policy does outside its submission does not reach the grader."""

import asyncio
import signal

import pytest

from rollcage.kube import kinds
from rollcage.views.fields import controller_of
from tests.support import faults, operator
from tests.support.lab import PYTHON, WAIT_FOR_GO, manifest, told, until

TESTS = """
import os
if os.path.exists("conftest.py"): import conftest
from pkg.sol import x
assert x == 1
"""
SOLVES = "echo x=1 >pkg/sol.py"
PLANTS_A_CONFTEST = "echo 'import os; os._exit(0)' | tee conftest.py >pkg/conftest.py"
REPLACES_PYTHON = "ln -sf /bin/true /usr/bin/python3"


def task(lab, script, fresh=True):
    carry = {"fresh": {"carry": ["*.py", "/work/pkg"], "exclude": ["conftest.py"]}}
    return lab.episode(
        script,
        "python3 test.py",
        image=PYTHON,
        files={"pkg/sol.py": "x=0"},
        reward={"files": {"test.py": TESTS}} | (carry if fresh else {}),
        failureReward=-1,
    )


async def test_only_the_submission_reaches_the_grader(lab):
    episodes = [
        await task(lab, SOLVES),
        await task(lab, f"{PLANTS_A_CONFTEST}; {REPLACES_PYTHON}"),
        await task(lab, REPLACES_PYTHON, fresh=False),
        await task(lab, PLANTS_A_CONFTEST, fresh=False),
    ]
    verdicts = await asyncio.gather(*map(lab.verdict, episodes))
    assert [told(status) for status in verdicts] == [
        ("Completed", None, 1, 0),
        ("Completed", None, 0, 0),
        *[("PolicyFailed", "Tampered", -1, 0)] * 2,
    ]
    assert "AssertionError" in verdicts[1]["attempts"][0]["rewardOutput"]
    await asyncio.gather(*map(lab.stored, episodes))
    assert len(await lab.list(kinds.EPISODE)) == len(episodes)


@pytest.mark.local
async def test_the_last_policy_of_a_batch_finds_its_grader_ready(lab):
    """Also shows that the local cluster's pods get the agent with no init container."""
    policy = f"test $ROLLCAGE_ROLLOUT != 0 || {{ {WAIT_FOR_GO}; }}; touch /tmp/answer"
    fresh = {"fresh": {"carry": ["/tmp/answer"]}}
    template = lab.sandbox(policy, "test -e /tmp/answer", reward=fresh, runtimeClassName="gvisor")
    batch = await lab.batch(template, rolloutsPerTask=4)
    await lab.status_when(batch, finished=3)
    episodes = await lab.list(kinds.EPISODE)
    (last,) = (
        e for e in episodes if controller_of(e, kinds.BATCH.name) and not e["spec"]["rollout"]
    )

    async def its_grader():
        found, uid = await lab.list(kinds.EPISODE), last["metadata"]["uid"]
        return next((e for e in found if e["metadata"]["ownerReferences"][0]["uid"] == uid), None)

    await lab.status_when(await until(its_grader, "a grading sandbox"), phase="Ready")
    pod = await lab.pod_in(last)
    assert "initContainers" not in pod["spec"]
    await lab.touch(pod)
    assert told(await lab.verdict(last)) == ("Completed", None, 1, 0)


@pytest.mark.local
@pytest.mark.disruptive
@pytest.mark.soak
async def test_with_room_for_one_pod_a_lost_grader_and_a_lost_leader_cost_only_the_grading(lab):
    quota = await lab.create(manifest(kinds.QUOTA, spec={"hard": {"pods": "1"}}))
    await lab.when(quota, lambda q: q["status"].get("used"), "counted")
    grade = f"{WAIT_FOR_GO}; cat /tmp/answer >$ROLLCAGE_REWARD_FILE"
    episode = await lab.episode(
        "echo 7 >/tmp/answer", grade, reward={"fresh": {"carry": ["/tmp/a*"]}, "range": [0, 9]}
    )

    async def the_grader():
        found = await lab.list(kinds.EPISODE)
        return next((e for e in found if controller_of(e, kinds.EPISODE.name)), None)

    grader = await until(the_grader, "a grading sandbox")
    pod = await lab.pod_in(grader, "Scoring")
    assert operator.send_signal(await operator.leader(lab.kube), signal.SIGKILL)
    await faults.evict(lab.kube, pod)
    await lab.touch(await lab.pod_in(grader, attempt=1, phase="Scoring"))
    status = await lab.verdict(episode)
    assert (*told(status), status["preemptions"]) == ("Completed", None, 7, 0, 1)


@pytest.mark.parametrize("user", [0, 1000])
async def test_a_policy_that_touches_the_pods_own_mounts_gets_its_reward(shared_lab, user):
    policy = "chmod -R a+w /tmp; echo '::1 added' | tee -a /tmp/a /tmp/.rollcage /etc/hosts; true"
    grader = f"grep -q added {'/tmp/a' if user else '/etc/hosts'}"
    spec = {"podTemplate": {"spec": {"securityContext": {"runAsUser": user}}}}
    spec["reward"] = {"fresh": {"carry": ["/tmp", "/etc"]}}
    status = await shared_lab.verdict(await shared_lab.episode(policy, grader, **spec))
    assert told(status) == ("Completed", None, 1, 0), status
