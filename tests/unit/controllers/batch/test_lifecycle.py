"""A batch creates its episodes, adds them up, and goes when it is told to."""

import asyncio

import pytest

from rollcage.kube import kinds
from tests.support.lab import manifest, until
from tests.support.sim import simulated
from tests.support.sim.probes import condition_of, creations, growth, levels, refusing, set_status

WAIT = "await /tmp/go"


def unfinished(sim):
    return sum("outcome" not in each["status"] for each in sim.objects.all(kinds.EPISODE))


@simulated
async def test_totals_overrides_seeds_events_and_metrics(sim):
    completed = growth(sim, "rollcage_episodes_total", outcome="Completed", reason="")
    failed = growth(sim, "rollcage_episodes_total", outcome="StartFailed", reason="SetupFailed")
    started = growth(sim, "rollcage_episode_start_seconds_count")
    grader = "echo $ROLLCAGE_REWARD_FILE; reward $A$ROLLCAGE_ROLLOUT"
    template = sim.sandbox("echo $ROLLCAGE_SEED", grader, env={"A": "1"}, reward={"range": [0, 99]})
    tasks = [{"id": "a/ü 1"}, {"id": "b", "env": {"A": "4"}}, {"id": "c", "setup": ["false"]}]
    batch = await sim.batch(template, tasks, rolloutsPerTask=2)

    status, rows = await sim.verdict(batch), await sim.rows(batch)
    assert status["outcomes"] == {"Completed": 4, "StartFailed": 2}
    assert (status["finished"], status["trainable"], status["meanReward"]) == (6, 4, 25.5)
    assert [(row["task"], row["rollout"], row["reward"]) for row in rows] == [
        *[("a/ü 1", 0, 10), ("a/ü 1", 1, 11), ("b", 0, 40), ("b", 1, 41)],
        *[("c", 0, None), ("c", 1, None)],
    ]
    assert len({row["seed"] for row in rows}) == 6
    assert all(row["attempts"][0]["output"] == f"{row['seed']}\n" for row in rows[:4])
    assert (completed(), failed(), started()) == (4, 2, 4)
    assert [event["type"] for event in sim.events("StartFailed")] == ["Warning"] * 2
    of_batch = (
        e for e in await sim.list(kinds.EVENT) if e["involvedObject"]["kind"] == "RolloutBatch"
    )
    assert {event["reason"]: event["message"] for event in of_batch} == {
        "Started": "6 episodes",
        "Finished": "4 Completed, 2 StartFailed",
    }


@simulated
async def test_parallelism_holds_and_can_be_raised(sim):
    running, pods = levels(sim, lambda: unfinished(sim)), creations(sim, kinds.POD)
    batch = await sim.batch(sim.sandbox(WAIT), tasks=7, parallelism=2)
    await sim.touch(await sim.pod_in((await sim.episodes(2))[0]))
    await asyncio.sleep(10)
    assert running == [0, 1, 2, 1, 2]
    await sim.kube.merge(batch, {"spec": {"parallelism": 5}})
    await asyncio.sleep(10)
    assert running[5:] == [3, 4, 5]
    assert [bool(sim.objects.current(pod)) for pod in pods] == [False, *[True] * 5]


@simulated
async def test_deleting_a_batch_removes_everything(sim):
    episodes = creations(sim, kinds.EPISODE)
    batch = await sim.batch(sim.sandbox("sleep 600"), tasks=4, parallelism=3)
    await sim.pod_in((await sim.episodes(3))[0])
    await sim.kube.delete(batch)
    await sim.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)
    assert len(episodes) == 3


@simulated
async def test_the_ttl_counts_from_the_end(sim):
    batch = await sim.batch(sim.sandbox("sleep 20"), ttlSecondsAfterFinished=10)
    await asyncio.sleep(29)
    assert (await sim.fresh(batch))["status"]["outcomes"] == {"Completed": 1}
    await asyncio.sleep(3)
    assert not any(map(sim.objects.all, (kinds.BATCH, kinds.EPISODE, kinds.POD)))


@simulated
async def test_deleted_episodes_stay_in_the_totals_and_do_not_run_again(sim):
    created = creations(sim, kinds.EPISODE)
    batch = await sim.batch(sim.sandbox(WAIT, "true"), tasks=4)
    finished, running, stripped, last = await sim.episodes(4)
    await sim.touch(await sim.pod_in(finished))
    await sim.status_when(batch, created=4, finished=1)
    await sim.kube.merge(stripped, {"metadata": {"finalizers": None}})
    for episode in (finished, running, stripped):
        await sim.kube.delete(episode)
        await sim.gone(episode)
    sim.restart_operator()
    await sim.touch(await sim.pod_in(last))

    status = await sim.verdict(batch)
    assert status["outcomes"] == {"Completed": 2, "Cancelled": 2}
    assert (status["trainable"], status["meanReward"], status["preemptions"]) == (2, 1, 0)
    assert (len(await sim.list(kinds.EPISODE)), len(created)) == (1, 4)
    await sim.until_no(kinds.POD)


@simulated
async def test_episodes_that_the_watch_has_not_brought_yet_are_not_taken_for_deleted(sim):
    batch = await sim.batch(sim.sandbox("sleep 5", "true"), tasks=4, parallelism=2)
    sim.world.api.watch_lag[kinds.EPISODE] = 3
    created = creations(sim, kinds.EPISODE)
    assert ((await sim.verdict(batch))["outcomes"], len(created)) == ({"Completed": 4}, 4)


@simulated
async def test_a_namesake_does_not_count_the_episodes_of_the_batch_before_it(sim):
    def named(grader):
        spec = {"tasks": [{"id": "a"}], "template": sim.sandbox("true", grader)}
        return sim.create(manifest(kinds.BATCH, "step", spec=spec))

    await sim.stored(first := await named("true"))
    with sim.no_operator():
        await sim.kube.delete(first)
        second = await named("false")
    status = await sim.verdict(second)
    assert (status["finished"], status["meanReward"]) == (1, 0)
    await sim.episodes(1)


@simulated
async def test_a_malformed_object_fails_alone(sim):
    bad = await sim.batch(sim.sandbox("true", files={"a": {"base64": "!"}}))
    corrupt = await sim.episode("sleep 600")
    await sim.pod_in(corrupt)
    set_status(sim, corrupt, restarts=7, attempts=[{"pod": "x", "podUid": "/"}])
    good = await sim.batch(sim.sandbox("true", "true"), tasks=2)

    status = await sim.verdict(bad)
    assert status["phase"] == "Failed"
    assert "spec.template.files.a" in status["conditions"][0]["message"]
    assert (await sim.verdict(good))["meanReward"] == 1
    await sim.kube.delete(corrupt)
    await sim.until_no(kinds.POD)


@simulated
async def test_refused_episodes_are_named_and_tried_again_every_five_seconds(sim):
    with refusing(sim, kinds.EPISODE, "a webhook says no") as tries:
        batch = await sim.batch(sim.sandbox("true", "true"))
        await asyncio.sleep(12)
    said = condition_of(await sim.fresh(batch), "Complete")
    assert (said["status"], said["reason"]) == ("False", "EpisodeRefused")
    assert "a webhook says no" in said["message"]
    assert [round(at - tries[0]) for at in tries] == [0, 5, 10]
    assert (await sim.verdict(batch))["meanReward"] == 1


@simulated
async def test_events_that_cannot_be_sent_cost_nothing(sim):
    with refusing(sim, kinds.EVENT, "no events here") as tries:
        assert (await sim.verdict(await sim.batch(sim.sandbox("true", "true"))))["meanReward"] == 1
    assert tries
    await sim.verdict(await sim.batch(sim.sandbox("true")))
    assert await until(lambda: sim.events("Finished"), "later events to be sent")


@simulated
async def test_progress_is_written_at_most_once_a_second(sim):
    tasks = [{"id": str(n), "command": ["sleep", str(n / 4)]} for n in range(12)]
    batch = await sim.batch(sim.sandbox("true"), tasks)
    finished = levels(sim, lambda: sim.objects.current(batch)["status"].get("finished"))
    await sim.verdict(batch)
    assert finished[-1] == 12
    assert finished[1:-1] == pytest.approx([4, 8], abs=1)


@simulated
async def test_a_batch_larger_than_one_turns_writes_gets_all_its_episodes(sim):
    created = creations(sim, kinds.EPISODE)
    # A limit that is already reached, so that no episode costs this test a pod.
    batch = await sim.batch(sim.sandbox("true"), rolloutsPerTask=130, spendLimit={"gpuHours": 0})
    assert ((await sim.verdict(batch))["outcomes"], len(created)) == ({"Cancelled": 130}, 130)
