"""Batches: their totals, their pace and their end."""

import json
from collections import Counter

import pytest

from rollcage.demos import humaneval
from rollcage.kube import kinds
from tests.support import operator
from tests.support.lab import WAIT_FOR_GO, manifest, until


async def episodes_of(lab, count):
    async def all_there():
        found = await lab.list(kinds.EPISODE)
        return len(found) == count and found

    return await until(all_there, f"{count} episodes")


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


async def test_totals_overrides_seeds_and_metrics(lab):
    template = lab.sandbox(
        "echo $ROLLCAGE_SEED",
        "echo $((A + ROLLCAGE_ROLLOUT)) >$ROLLCAGE_REWARD_FILE",
        env={"A": "1"},
        reward={"range": [0, 9]},
    )
    tasks = [{"id": "a/ü 1"}, {"id": "b", "env": {"A": "4"}}, {"id": "c", "setup": ["false"]}]
    batch = await lab.batch(template, tasks, rolloutsPerTask=2)
    name = batch["metadata"]["name"]
    await lab.kubectl("wait", "--for=condition=Complete", "--timeout=5m", "rbatch", name)

    status = await lab.verdict(batch)
    assert status["outcomes"] == {"Completed": 4, "StartFailed": 2}
    assert (status["finished"], status["trainable"], status["meanReward"]) == (6, 4, 3)
    printed = (await lab.rollcage("results", name, "-o", "jsonl")).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [(row["task"], row["rollout"], row["reward"]) for row in rows] == [
        *[("a/ü 1", 0, 1), ("a/ü 1", 1, 2), ("b", 0, 4), ("b", 1, 5)],
        *[("c", 0, None), ("c", 1, None)],
    ]
    assert len({row["seed"] for row in rows}) == 6
    assert all(row["attempts"][0]["output"] == f"{row['seed']}\n" for row in rows[:4])
    assert "SetupFailed" in (await lab.kubectl("get", "rollcage")).stdout

    async def has_events():
        reasons = {event["reason"] for event in await lab.list(kinds.EVENT)}
        return reasons >= {"Started", "StartFailed", "Finished"}

    await until(has_events, "events")
    metrics, here = await operator.metrics(lab.kube), f'namespace="{lab.namespace}"'
    assert f'rollcage_episodes_total{{{here},outcome="Completed",reason=""}} 4.0' in metrics
    assert f"rollcage_episode_start_seconds_count{{{here}}} 4.0" in metrics
    assert 'rollcage_queue_depth{queue="episodes"}' in metrics


async def test_parallelism_holds_and_can_be_raised(lab):
    batch = await lab.batch(lab.sandbox(WAIT_FOR_GO), tasks=6, parallelism=2)
    first, second = [await lab.pod_in(episode) for episode in await episodes_of(lab, 2)]
    await lab.touch(first)
    third = (await episodes_of(lab, 3))[2]
    await lab.pod_in(third)
    assert len(await lab.list(kinds.EPISODE)) == 3
    await lab.kube.merge(batch, {"spec": {"parallelism": 5}})
    await episodes_of(lab, 6)
    assert await lab.fresh(second)


@pytest.mark.parametrize("cascade", ["background", "foreground"])
async def test_deleting_a_batch_removes_everything(lab, cascade):
    batch = await lab.batch(lab.sandbox("sleep 600"), tasks=4, parallelism=3)
    await lab.pod_in((await episodes_of(lab, 3))[0])
    await lab.kubectl("delete", "rbatch", batch["metadata"]["name"], f"--cascade={cascade}")
    await lab.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)


async def test_the_ttl_deletes_only_a_finished_batch(lab):
    await lab.batch(lab.sandbox(WAIT_FOR_GO), ttlSecondsAfterFinished=0)
    await lab.touch(await lab.pod_in((await episodes_of(lab, 1))[0]))
    await lab.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)


async def test_deleted_episodes_stay_in_the_totals_and_do_not_run_again(lab):
    batch = await lab.batch(lab.sandbox(WAIT_FOR_GO, "true"), tasks=4)
    finished, running, stripped, last = await episodes_of(lab, 4)
    await lab.touch(await lab.pod_in(finished))
    await lab.verdict(finished)
    await lab.when(batch, lambda b: b["status"]["created"] == 4, "all created")
    await lab.kube.merge(stripped, {"metadata": {"finalizers": None}})
    for episode in (finished, running, stripped):
        await lab.kube.delete(episode)
        await lab.gone(episode)
    await lab.touch(await lab.pod_in(last))

    status = await lab.verdict(batch)
    assert status["outcomes"] == {"Completed": 2, "Cancelled": 2}
    assert (status["trainable"], status["meanReward"], status["preemptions"]) == (2, 1, 0)
    assert len(await lab.list(kinds.EPISODE)) == 1
    await lab.until_no(kinds.POD)


async def test_a_malformed_object_fails_alone(lab):
    bad = await lab.batch(lab.sandbox("true", files={"a": {"base64": "!"}}))
    corrupt = await lab.episode("sleep 600")
    await lab.pod_in(corrupt)
    nonsense = {"status": {"restarts": 7, "attempts": [{"pod": "x", "podUid": "/"}]}}
    await lab.kubectl(
        "patch",
        "episode",
        corrupt["metadata"]["name"],
        "--subresource=status",
        "--type=merge",
        "-p",
        json.dumps(nonsense),
    )
    good = await lab.batch(lab.sandbox("true", "true"), tasks=2)

    status = await lab.verdict(bad)
    assert status["phase"] == "Failed"
    assert "spec.template.files.a" in status["conditions"][0]["message"]
    assert (await lab.verdict(good))["meanReward"] == 1
    await lab.kube.delete(corrupt)
    await lab.until_no(kinds.POD)


@pytest.mark.parametrize("kind", [kinds.EPISODE, kinds.BATCH], ids=lambda kind: kind.name)
async def test_the_deepest_nesting_that_the_api_server_takes_fails_alone(lab, kind):
    """Through kubectl, since this process could not parse it."""
    spec = lab.sandbox("true", podTemplate={"spec": "deep"})
    spec = {"tasks": [{"id": "a"}], "template": spec} if kind is kinds.BATCH else spec
    nested = '{"a":' * 5000 + "1" + "}" * 5000
    text = json.dumps(manifest(kind, "bad", spec=spec)).replace('"deep"', nested)
    await lab.kubectl("create", "-f", "-", stdin=text)
    await lab.kubectl("wait", kind.plural, "bad", "--for=condition=Complete", "--timeout=120s")
    said = await lab.kubectl("get", kind.plural, "bad", "-o", "jsonpath={.status.conditions}")
    assert "podTemplate: is nested more than 32 levels deep" in said.stdout
    await lab.kubectl("delete", kind.plural, "bad", "--timeout=120s")


async def test_a_full_quota_is_waited_for_and_named(lab):
    quota = await lab.create(manifest(kinds.QUOTA, spec={"hard": {"pods": "1"}}))
    await lab.when(quota, lambda q: q["status"].get("used"), "counted")
    holder = await lab.pod_in(await lab.episode(WAIT_FOR_GO))
    waiter = await lab.episode("true", "true")
    assert "exceeded quota" in (await lab.waiting_for(waiter, "QuotaExceeded"))["status"]["message"]
    await lab.touch(holder)
    status = await lab.verdict(waiter)
    assert (status["reward"], status["restarts"]) == (1, 0)


async def test_kueue_labels_reach_the_pod_and_its_gate_is_waited_for(lab):
    queue = {"kueue.x-k8s.io/queue-name": "rollouts"}
    gated = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
    batch = await lab.batch(lab.sandbox("true", "true", podTemplate=gated), labels=queue)
    await lab.waiting_for((await episodes_of(lab, 1))[0], "SchedulingGated")
    (pod,) = await lab.list(kinds.POD)
    assert queue.items() <= pod["metadata"]["labels"].items()
    await lab.kube.merge(pod, {"spec": {"schedulingGates": None}})
    assert (await lab.verdict(batch))["meanReward"] == 1
