"""Verifier pools with no model in them: a custom engine, scaling, and Exclusive jobs."""

import asyncio
import itertools
import json

import pytest

import rollcage
from rollcage.api import names
from rollcage.kube import kinds
from tests.support import faults
from tests.support.lab import BUSYBOX, PYTHON, manifest, sh, told, until

# Scores a text by its length, and a conversation by its number of messages.
ENGINE = """
import http.server, json, os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
class Engine(http.server.BaseHTTPRequestHandler):
    def do_GET(self, body=b""):
        self.send_response(200); self.end_headers(); self.wfile.write(body)
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = asked.get("messages", asked.get("input"))
        if given == "crash": os._exit(1)
        score = float("nan") if given == "nan" else len(given)
        self.do_GET(json.dumps({"data": [{"probs": [score]}]}).encode())
http.server.ThreadingHTTPServer(("", 8000), Engine).serve_forever()
"""
CUSTOM = {"engine": "custom", "image": PYTHON, "command": ["python3", "-c", ENGINE]}
NO_GPU = {"allowCpu": True, "resources": {"gpu": 0, "memory": "256Mi", "cpu": "10m"}}


def add_pool(lab, **spec):
    return lab.create(manifest(kinds.POOL, "p", spec={"runtimeClassName": "runc", **spec}))


def status_when(lab, pool, **wanted):
    return lab.when(pool, lambda p: wanted.items() <= p["status"].items(), str(wanted))


async def test_a_custom_engine_scales_rolls_and_counts(lab):
    def scored(content, **verifier):
        reward = {"verifier": {"pool": "p", "inputFile": "a", **verifier}}
        return lab.episode("true", files={"a": content}, reward=reward)

    bounds = {"minReplicas": 0, "maxReplicas": 2, "requestsPerReplica": 2, "idleSeconds": 8}
    pool = await add_pool(
        lab, **CUSTOM, **NO_GPU, **bounds, podTemplate={"spec": {"schedulerName": "none"}}
    )
    chat = json.dumps([{"role": "user", "content": "a"}] * 3)
    episodes = [await scored(text) for text in ("four", "nan")]
    episodes += [await scored(text, format="Messages") for text in (chat, "not JSON")]
    await status_when(lab, pool, replicas=2)
    await lab.kube.merge(pool, {"spec": {"podTemplate": None}})
    assert [told(await lab.verdict(episode)) for episode in episodes] == [
        ("Completed", None, 4, 0),
        ("ScoringFailed", "InvalidScore", None, 0),
        ("Completed", None, 3, 0),
        ("PolicyFailed", "InvalidSubmission", -100, 0),
    ]
    await status_when(lab, pool, replicas=0, preemptions=0, restarts=0)
    await lab.until_no(kinds.POD)  # a replica that drains would answer, and nothing would wake

    async with lab.client() as client:
        assert await client.verifier("p").score("wake up") == 7
        await lab.kube.merge(pool, {"spec": {"autoscale": False, "replicas": 1}})
        await lab.kubectl("scale", "vpool", "p", "--replicas=5")
        await status_when(lab, pool, readyReplicas=2)
        with pytest.raises(rollcage.Unreachable):
            await client.verifier("p").score("crash", wait=0)
    await status_when(lab, pool, preemptions=0, restarts=1)
    await faults.force_delete(
        lab.kube, (await lab.list(kinds.POD, labelSelector=names.POOL_LABEL))[0]
    )
    await status_when(lab, pool, preemptions=1, restarts=2, readyReplicas=2)
    policies = {p["metadata"]["name"]: p["spec"] for p in await lab.list(kinds.NETWORK_POLICY)}
    assert "rollcage-verifiers" in policies
    (replica, _) = await lab.list(kinds.POD, labelSelector=names.POOL_LABEL)
    egress = policies[f"rollcage-egress-{replica['metadata']['labels'][names.EGRESS_LABEL]}"]
    assert "169.254.0.0/16" in egress["egress"][0]["to"][0]["ipBlock"]["except"]
    await lab.kube.delete(pool)
    await lab.until_no(kinds.POD)


EXCLUSIVE = {"mode": "Exclusive", "image": BUSYBOX, "maxReplicas": 2, "healthCheck": ["true"]}
# Prints when it began and ended, and fails if an earlier job's file is there.
JOB = "read a _ </proc/uptime; test ! -e /tmp/mine && : >/tmp/mine && cat n && sleep 0.3"
TIMED_JOB = f'{JOB} && read b _ </proc/uptime && echo " $a $b"'


async def has_jobs_in(lab, phases):
    jobs = await lab.list(kinds.EPISODE, labelSelector=names.JOB_LABEL)
    return [job["status"]["phase"] for job in jobs if "outcome" not in job["status"]] == phases


@pytest.mark.local
@pytest.mark.parametrize("count", [4, pytest.param(50, marks=pytest.mark.soak)])
async def test_exclusive_jobs_never_overlap_and_bad_ones_delay_only_themselves(lab, count):
    pool = await add_pool(lab, **EXCLUSIVE, minReplicas=0, idleSeconds=1, jobTimeoutSeconds=600)
    async with lab.client() as client, client.sandbox(**lab.sandbox(None)) as box:

        async def job(number):
            await box.write_file(f"{number}/n", str(number))
            done = await box.exec_on("p", TIMED_JOB, carry=[f"{number}/*"], cwd=str(number))
            said, began, ended = done.stdout.split()
            assert int(said) == number
            return float(began), float(ended)

        spans = await asyncio.gather(*map(job, range(count)))
        steps = sorted([(began, 1) for began, _ in spans] + [(ended, -1) for _, ended in spans])
        assert max(itertools.accumulate(change for _, change in steps)) <= 2

        await until(lambda: has_jobs_in(lab, []), "those jobs to end")
        hanging = asyncio.create_task(box.exec_on("p", "sleep 3600"))
        await until(lambda: has_jobs_in(lab, ["Running"]), "the hanging job to start")
        crashed, slow, *spans = await asyncio.gather(
            box.exec_on("p", "kill 1; sleep 60"),
            box.exec_on("p", "sleep 3600", timeout=0.5),
            *map(job, range(2)),
        )
        assert (crashed.exit_code, b"Crashed" in crashed.stderr, slow.timed_out) == (
            137,
            True,
            True,
        )
        # The hanging job has had one GPU all along, so these took turns on the other.
        assert min(spans)[1] < max(spans)[0]
        assert not hanging.done()
        hanging.cancel()
    await lab.until_no(kinds.POD)
    await status_when(lab, pool, replicas=0, queued=0, preemptions=0)


@pytest.mark.local
@pytest.mark.soak
async def test_a_check_that_hangs_takes_its_gpu_out(lab):
    check = sh('[ "$ROLLCAGE_ATTEMPT" != 0 ] || sleep 3600')
    pool = await add_pool(lab, **EXCLUSIVE | {"healthCheck": check}, startTimeoutSeconds=60)
    reward = {"fresh": {"carry": ["kernel"], "pool": "p"}}
    episode = await lab.episode(":>kernel", "true", reward=reward)
    assert told(await lab.verdict(episode)) == ("Completed", None, 1, 0)
    await status_when(lab, pool, quarantined=1)
    await lab.kube.delete(pool)
    await lab.until_no(kinds.POD)


@pytest.mark.local
async def test_a_reward_on_a_pool_and_a_gpu_that_fails_its_check(lab):
    def graded(task, grader):
        fresh = {"fresh": {"carry": ["kernel"], "pool": "p"}, "range": [0, 9]}
        return lab.episode("echo 5 >kernel", grader, reward=fresh, taskId=task, failureReward=-1)

    check = sh('[ "$ROLLCAGE_TASK_ID$ROLLCAGE_ATTEMPT" != unlucky0 ]')
    pool = await add_pool(lab, **EXCLUSIVE | {"healthCheck": check}, jobTimeoutSeconds=2)
    await status_when(lab, pool, readyReplicas=1)
    score = "cat kernel >$ROLLCAGE_REWARD_FILE"
    assert told(await lab.verdict(await graded("unlucky", score))) == ("Completed", None, 5, 0)
    await status_when(lab, pool, quarantined=1, restarts=1, preemptions=0)
    (kept_out,) = await lab.list(kinds.POD, labelSelector=names.QUARANTINE_LABEL)
    assert kept_out["spec"]["containers"][0]["resources"]["limits"][names.GPU_RESOURCE] == "1"

    episodes = [await graded("a", grader) for grader in ("sleep 600", "kill 1; sleep 9", score)]
    assert [told(await lab.verdict(episode)) for episode in episodes] == [
        ("PolicyFailed", "RewardTimeout", -1, 0),
        ("PolicyFailed", "InvalidSubmission", -1, 0),
        ("Completed", None, 5, 0),
    ]

    await lab.create(
        manifest(kinds.SECRET, "s", stringData={"k": "hunter2"}),
        {names.SANDBOX_SECRET_LABEL: "true"},
    )
    reward, key = {"fresh": {"carry": ["kernel"], "pool": "p"}}, {"K": {"name": "s", "key": "k"}}
    leaky = await lab.episode("echo $K >kernel", "cat kernel", reward=reward, secretEnv=key)
    await lab.stored(leaky)
    assert "kernel'\n[redacted]\n" in (await lab.rollcage("logs", leaky["metadata"]["name"])).stdout
    await lab.kube.delete(pool)
    await lab.until_no(kinds.POD)
