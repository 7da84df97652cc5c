"""Batches with the real API server, garbage collector, quotas and scheduler."""

import asyncio
import json
from collections import Counter

import pytest

from rollcage.demos import humaneval
from rollcage.kube import kinds
from tests.support import operator
from tests.support.lab import manifest, until


@pytest.mark.soak
@pytest.mark.parametrize("runtime", ["runc", "gvisor"])
async def test_128_reference_solutions_score_1_and_leave_no_pod(lab, runtime):
    batch = humaneval.batch(16, 8, lambda *_: humaneval.Act.SOLVES, budget_seconds=600)
    batch["spec"]["template"]["runtimeClassName"] = runtime
    batch = await lab.create(batch)
    rows = await lab.rows(batch)
    ends = Counter((row["outcome"], row["reason"]) for row in rows)
    assert [row["reward"] for row in rows] == [1.0] * 128, ends
    status = await lab.verdict(batch)
    assert (status["meanReward"], status["outcomes"]) == (1, {"Completed": 128})
    await lab.until_no(kinds.POD)


async def test_a_batch_shows_in_kubectl_its_results_events_and_metrics(lab):
    grader = "echo $A >$ROLLCAGE_REWARD_FILE"
    template = lab.sandbox("echo $ROLLCAGE_SEED", grader, reward={"range": [0, 9]})
    tasks = [{"id": "a/ü 1", "env": {"A": "4"}}, {"id": "b", "setup": ["false"]}]
    batch = await lab.batch(template, tasks)
    name = batch["metadata"]["name"]
    await lab.kubectl("wait", "--for=condition=Complete", "--timeout=5m", "rbatch", name)

    status = await lab.verdict(batch)
    assert (status["outcomes"], status["meanReward"]) == ({"Completed": 1, "StartFailed": 1}, 4)
    printed = (await lab.rollcage("results", name, "-o", "jsonl")).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [(row["task"], row["reward"]) for row in rows] == [("a/ü 1", 4), ("b", None)]
    assert rows[0]["attempts"][0]["output"] == f"{rows[0]['seed']}\n"
    assert "SetupFailed" in (await lab.kubectl("get", "rollcage")).stdout

    async def has_events():
        reasons = {event["reason"] for event in await lab.list(kinds.EVENT)}
        return reasons >= {"Started", "StartFailed", "Finished"}

    await until(has_events, "events")
    metrics, here = await operator.metrics(lab.kube), f'namespace="{lab.namespace}"'
    assert f'rollcage_episodes_total{{{here},outcome="Completed",reason=""}} 1.0' in metrics
    assert f"rollcage_episode_start_seconds_count{{{here}}} 1.0" in metrics
    assert 'rollcage_queue_depth{queue="episodes"}' in metrics


async def test_deleting_a_batch_removes_everything_with_either_cascade(lab):
    template = lab.sandbox("sleep 600")
    batches = [await lab.batch(template, tasks=2, parallelism=1) for _ in range(2)]
    for episode in await lab.episodes(2):
        await lab.pod_in(episode)
    for batch, cascade in zip(batches, ("background", "foreground"), strict=True):
        name = batch["metadata"]["name"]
        await lab.kubectl("delete", "rbatch", name, f"--cascade={cascade}", "--wait=false")
    await lab.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)


async def test_the_deepest_nesting_that_the_api_server_takes_fails_alone(lab):
    """Through kubectl, since this process could not parse it."""

    async def fails(kind):
        spec = lab.sandbox("true", podTemplate={"spec": "deep"})
        spec = {"tasks": [{"id": "a"}], "template": spec} if kind is kinds.BATCH else spec
        nested = '{"a":' * 5000 + "1" + "}" * 5000
        text = json.dumps(manifest(kind, "bad", spec=spec)).replace('"deep"', nested)
        await lab.kubectl("create", "-f", "-", stdin=text)
        await lab.kubectl("wait", kind.plural, "bad", "--for=condition=Complete", "--timeout=120s")
        said = await lab.kubectl("get", kind.plural, "bad", "-o", "jsonpath={.status.conditions}")
        assert "podTemplate: is nested more than 32 levels deep" in said.stdout
        await lab.kubectl("delete", kind.plural, "bad", "--timeout=120s")

    await asyncio.gather(fails(kinds.EPISODE), fails(kinds.BATCH))


async def test_a_full_quota_is_waited_for_and_named(lab):
    quota = await lab.create(manifest(kinds.QUOTA, spec={"hard": {"pods": "0"}}))
    await lab.when(quota, lambda q: q["status"].get("used"), "counted")
    waiter = await lab.waiting_for(await lab.episode("true"), "QuotaExceeded")
    assert "exceeded quota" in waiter["status"]["message"]


async def test_kueue_labels_reach_the_pod_and_its_gate_is_waited_for(lab):
    queue = {"kueue.x-k8s.io/queue-name": "rollouts"}
    gated = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
    batch = await lab.batch(lab.sandbox("true", "true", podTemplate=gated), labels=queue)
    await lab.waiting_for(*await lab.episodes(1), "SchedulingGated")
    (pod,) = await lab.list(kinds.POD)
    assert queue.items() <= pod["metadata"]["labels"].items()
    await lab.kube.merge(pod, {"spec": {"schedulingGates": None}})
    assert (await lab.verdict(batch))["meanReward"] == 1
