"""What a sandbox is like inside, and how its commands become a verdict."""

import base64

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from tests.support import images
from tests.support.lab import WAIT_FOR_GO, command, manifest, sh, told

TEXT = "$(PATH) $$ `id` '\"; \n日本語 [bold]"
BINARY = bytes(range(256))
NOBODY = {"spec": {"securityContext": {"runAsUser": 65534}}}
PASSED = ("Completed", None, 1, 0)
OVER = {"script": "touch /tmp/part; sleep 600", "grader": "test -e /tmp/part", "budgetSeconds": 10}


def invalid(reason):
    return "PolicyFailed", reason, -1, 0


def start_failed(reason):
    return "StartFailed", reason, None, 0


def graded_by(grader, **reward):
    return {"script": "true", "grader": grader, "failureReward": -1, "reward": reward}


def holds(check, **spec):
    """The policy makes the check, and the grader passes if it held."""
    return {"script": f"set -e; {check}; touch /tmp/held", "grader": "test -e /tmp/held", **spec}


CASES = {
    "no reward": ({"script": "exit 7"}, ("Completed", None, None, 0)),
    "a failing policy is still graded": ({"script": "exit 7", "grader": "true"}, PASSED),
    "a failing grader": (graded_by("exit 3"), ("Completed", None, 0, 0)),
    "a number": (
        graded_by("echo .25 >$ROLLCAGE_REWARD_FILE; exit 1"),
        ("Completed", None, 0.25, 0),
    ),
    "JSON": (
        graded_by("""echo '{"reward":-2}' >$ROLLCAGE_REWARD_FILE""", range=[-2, 2]),
        ("Completed", None, -2, 0),
    ),
    "NaN": (graded_by("echo NaN >$ROLLCAGE_REWARD_FILE"), invalid("InvalidReward")),
    "a slow grader": (graded_by("sleep 600", timeoutSeconds=1), invalid("RewardTimeout")),
    "a killed grader": (graded_by("kill -9 $$"), invalid("InvalidSubmission")),
    "over budget": (OVER, ("BudgetExceeded", None, None, 0)),
    "over budget, scored": (OVER | {"onBudgetExceeded": "Score"}, ("BudgetExceeded", None, 1, 0)),
    "over budget, failed": (
        OVER | {"onBudgetExceeded": "Fail", "failureReward": -1},
        ("BudgetExceeded", None, -1, 0),
    ),
    "slow setup spends no budget": (holds("true", setup=sh("sleep 25"), budgetSeconds=20), PASSED),
    "reward files are absent while the policy runs": (
        {
            "script": "test ! -e /tests && touch /tmp/absent",
            "grader": "test -e /tmp/absent && grep -q secret /tests/answer",
            "reward": {"files": {"/tests/answer": "secret"}},
        },
        PASSED,
    ),
    "files": (
        holds(
            "test $(./run) = 256; test $(cat from-map) = mapped",
            files={
                "run": {"text": "#!/bin/sh\nwc -c </deep/er/bytes", "mode": 0o755},
                "/deep/er/bytes": {"base64": base64.b64encode(BINARY).decode()},
            },
            filesFrom=[{"path": "from-map", "configMap": "shared", "key": "k"}],
        ),
        PASSED,
    ),
    "text stays text": (
        holds(
            'printf %s "$A" | cmp - want; printf %s "$ROLLCAGE_TASK_ID" | cmp - want',
            env={"A": TEXT},
            taskId=TEXT,
            files={"want": TEXT},
        ),
        PASSED,
    ),
    "metadata": (
        holds("grep -q sevens $ROLLCAGE_METADATA_FILE", metadata={"ask": "six sevens"}),
        PASSED,
    ),
    "the image's workdir and variables, as root": (
        holds("test $PWD = /work; test $(id -u) = 0; echo $PATH | grep -q /usr/local/bin"),
        PASSED,
    ),
    "busybox has no python": (holds("! which python python3"), PASSED),
    "not root": (holds("test $(id -u) = 65534", podTemplate=NOBODY), PASSED),
    "no GPU is visible": (holds("test $NVIDIA_VISIBLE_DEVICES = void"), PASSED),
    "orphans are reaped": (
        holds("sh -c 'true & echo $! >pid'; while [ -e /proc/$(cat pid) ]; do sleep 1; done"),
        PASSED,
    ),
    "processes are killed before grading": (
        {"script": "setsid sleep 600 & echo $! >pid", "grader": "! kill -0 $(cat pid)"},
        PASSED,
    ),
    "but not setup's": (
        {
            "setup": sh("setsid sleep 600 & echo $! >service"),
            "script": "env -i setsid sleep 600 & echo $! >pid",
            "grader": "! kill -0 $(cat pid) && grep -q '^State:.[SR]' /proc/$(cat service)/status",
        },
        PASSED,
    ),
    "or kept": (
        {
            "script": "setsid sleep 600 & echo $! >pid",
            "grader": "kill -0 $(cat pid)",
            "reward": {"keepProcesses": True},
        },
        PASSED,
    ),
    "setup fails": (
        {"script": "true", "setup": sh("echo why; false")},
        start_failed("SetupFailed"),
    ),
    "no such policy": ({"script": "", "command": ["nope"]}, start_failed("SetupFailed")),
    "no such grader": (graded_by("true", command=["python"]), start_failed("BrokenGrader")),
    "reward files that could not be written": (
        graded_by("true", files={"/tests/x": ""}) | {"podTemplate": NOBODY},
        start_failed("SetupFailed"),
    ),
    "no such image": ({"script": "true", "image": "localhost/nope:1"}, start_failed("ImagePull")),
    "a bad image name": ({"script": "true", "image": "Not An Image"}, start_failed("ImagePull")),
    "too large for any node": (
        {"script": "true", "resources": {"cpu": 999}, "startTimeoutSeconds": 3},
        start_failed("Unschedulable"),
    ),
    "a malformed file": ({"script": "true", "files": {"a": 5}}, start_failed("InvalidSpec")),
    "a missing ConfigMap": (
        {"script": "true", "filesFrom": [{"path": "a", "configMap": "nope", "key": "k"}]},
        start_failed("InvalidSpec"),
    ),
}


@pytest.fixture(scope="module")
async def episodes(shared_lab):
    await shared_lab.create(manifest(kinds.CONFIG_MAP, "shared", data={"k": "mapped"}))
    return {name: await shared_lab.episode(**spec) for name, (spec, _) in CASES.items()}


@pytest.mark.parametrize("case", CASES)
async def test_verdict(shared_lab, episodes, case):
    status = await shared_lab.verdict(episodes[case])
    outcome, _, reward, _ = expected = CASES[case][1]
    assert told(status) == expected, status
    assert status["trainable"] == (outcome == "Completed" or reward is not None)


@pytest.mark.parametrize(
    ("case", "cause"),
    [("setup fails", "why"), ("no such grader", "python"), ("no such image", "localhost/nope:1")],
)
async def test_a_failed_start_names_its_cause(shared_lab, episodes, case, cause):
    assert cause in (await shared_lab.verdict(episodes[case]))["message"]


@pytest.mark.local
async def test_the_default_sandbox_has_the_kernel_of_gvisor(lab):
    episode = await lab.episode("uname -r; dmesg", runtimeClassName=None)
    output = (await lab.verdict(episode))["attempts"][0]["output"]
    assert output.startswith("4.4.0\n")
    assert "gVisor" in output


async def test_a_file_from_one_episode_is_absent_from_the_next(shared_lab):
    paths = "/work/mark /tmp/mark /dev/shm/mark"
    check = f"set -e; for p in {paths}; do test ! -e $p; done; touch {paths} /tmp/held"
    batch = await shared_lab.batch(shared_lab.sandbox(**holds(check)), tasks=3, parallelism=1)
    assert [row["reward"] for row in await shared_lab.rows(batch)] == [1, 1, 1]


async def test_a_running_sandbox(shared_lab):
    lab = shared_lab
    episode = await lab.episode(f"echo from-the-policy; {WAIT_FOR_GO}", budgetSeconds=1000)
    pod = await lab.pod_in(episode)
    await lab.printed(pod, "from-the-policy")
    assert 1000 + 90 <= pod["spec"]["activeDeadlineSeconds"] < 1000 + 90 + 300

    agent = kinds.POD.path(lab.namespace, pod["metadata"]["name"]) + f":{names.AGENT_PORT}"
    without_token = await command("kubectl", "get", "--raw", f"{agent}/proxy/v1/files", check=False)
    assert "logged in" in without_token.stderr  # kubectl's words for 401

    await lab.touch(pod)
    await lab.kubectl(
        "wait", "--for=condition=Complete", "--timeout=5m", "episode", episode["metadata"]["name"]
    )
    (attempt,) = (await lab.verdict(episode))["attempts"]
    assert attempt["node"] == pod["spec"]["nodeName"]
    assert "sha256:" in attempt["imageDigest"]
    assert attempt["createdAt"] <= attempt["endedAt"]


@pytest.mark.local
async def test_a_gpu_sandbox_lands_on_the_gpu_node(lab):
    episode = await lab.episode(
        f"echo ${{NVIDIA_VISIBLE_DEVICES-unset}}; {WAIT_FOR_GO}", resources={"gpu": 1}
    )
    pod = await lab.pod_in(episode)
    assert pod["spec"]["nodeName"] == "node2"
    assert pod["spec"]["containers"][0]["resources"]["limits"][names.GPU_RESOURCE] == "1"
    await lab.printed(pod, "unset")  # left for the device plugin to set


@pytest.mark.local
async def test_an_image_keeps_its_user_and_variables_but_not_its_gpus(lab, tmp_path):
    config = {
        "User": "1234:1234",
        "WorkingDir": "/tmp",
        "Env": ["PATH=/bin", "OWN=kept", "NVIDIA_VISIBLE_DEVICES=all"],
    }
    await images.load_busybox_as(tmp_path, "localhost/own-user:1", config)
    episode = await lab.episode(
        "echo $(id -u) $PWD $OWN $NVIDIA_VISIBLE_DEVICES", image="localhost/own-user:1"
    )
    assert (await lab.verdict(episode))["attempts"][0]["output"] == "1234 /tmp kept void\n"
