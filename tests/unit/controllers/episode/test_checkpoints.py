"""Restarts that resume, and forks."""

import asyncio

import pytest

from rollcage import StartFailed
from rollcage.kube import kinds
from tests.support.lab import sh, told, until
from tests.support.sim import GATEWAY_HOST, simulated

# The first attempt makes a file and hangs. The second shows it, if it has been restored.
WORKS = "if $ROLLCAGE_ATTEMPT = 0 echo work > /w/f; if $ROLLCAGE_ATTEMPT = 0 sleep 999; cat /w/f"
EVERY_10 = {"paths": ["/w"], "everySeconds": 10}


def stored(sim, episode=""):
    return {key: data for key, data in sim.stored_files().items() if f"points/{episode}" in key}


async def rewrite(sim, files, change):
    for key, content in files:
        await sim.world.store.put(sim.namespace, key, change(content))


def without_its_end(content):
    return content[:-1]


def warnings(sim):
    return [event["message"] for event in sim.events("CheckpointFailed")]


async def lost_after(sim, seconds, checkpoint=EVERY_10, **spec):
    """An episode whose first pod vanishes with no notice."""
    episode = await sim.episode(WORKS, "test -e /w/f", checkpoint=checkpoint, **spec)
    pod = await sim.pod_in(episode)
    await asyncio.sleep(seconds)
    await sim.kube.delete(pod, gracePeriodSeconds=0)
    return episode


@simulated
async def test_a_command_resumes_from_its_notice_with_the_budget_that_was_left(sim):
    episode = await sim.episode(
        f"if $ROLLCAGE_ATTEMPT = 0 rm /w/deleted; {WORKS}; cat /w/deleted; cat /set-up",
        "true",
        setup=sh("echo old > /w/deleted; echo outside > /set-up"),
        checkpoint={"paths": ["/w"], "noticeSeconds": 300},
        budgetSeconds=100,
    )
    pod = await sim.pod_in(episode)
    await asyncio.sleep(40)
    sim.evict(pod)
    status = await asyncio.wait_for(sim.verdict(episode), 5)  # once saved, it needs no more notice

    assert told(status) == ("Completed", None, 1, 1)
    first, second = status["attempts"]
    assert (first["reason"], second["output"]) == ("Evicted", "work\noutside\n")
    assert (second["resumedSeconds"], first["lostSeconds"]) == pytest.approx((40, 0), abs=1)
    assert (await sim.started("cat /w/f", 2)).spec.timeout_seconds == pytest.approx(60, abs=1)
    assert list(stored(sim)) == [second["resumedFrom"]]
    await sim.kube.delete(episode)
    await sim.gone(episode)
    assert stored(sim) == {}


@simulated
async def test_with_no_notice_only_the_time_since_the_last_change_was_saved_is_lost(sim):
    status = await sim.verdict(await lost_after(sim, 25))
    first, second = status["attempts"]
    assert told(status) == ("Completed", None, 1, 1)
    assert (second["resumedSeconds"], first["lostSeconds"]) == pytest.approx((10, 15), abs=1)
    assert len(stored(sim)) == 1


@simulated
async def test_the_last_attempt_is_not_kept_waiting_for_its_notice(sim):
    checkpoint = {"paths": ["/w"], "noticeSeconds": 300}
    episode = await sim.episode(None, checkpoint=checkpoint, maxRestarts=0)
    sim.evict(await sim.pod_in(episode))
    assert told(await asyncio.wait_for(sim.verdict(episode), 2)) == (
        "Disrupted",
        "Evicted",
        None,
        0,
    )


@simulated
async def test_a_damaged_checkpoint_is_passed_over(sim):
    episode = await lost_after(sim, 15)
    await rewrite(sim, stored(sim).items(), without_its_end)
    status = await sim.verdict(episode)
    assert told(status) == ("Completed", None, 0, 1)
    assert "resumedFrom" not in status["attempts"][1]
    assert "attempt-0-0 is passed over" in warnings(sim)[0]


@simulated
async def test_a_restore_that_fails_halfway_gets_a_clean_pod_and_costs_no_restart(sim):
    sim.agents_answer("PUT snapshot", code="Failed", message="no space left")
    status = await sim.verdict(await lost_after(sim, 15, maxRestarts=1))
    assert (*told(status), status["replacements"]) == ("Completed", None, 0, 1, 1)
    assert status["attempts"][1]["pod"].endswith("-a1-r1")
    assert "no space left" in warnings(sim)[0]
    await sim.until_no(kinds.POD)


@pytest.mark.parametrize(("outage", "reward"), [(30, 1), (90, 0)])
@simulated
async def test_a_restart_waits_a_minute_for_the_store(sim, outage, reward):
    episode = await lost_after(sim, 15)
    with sim.outage(GATEWAY_HOST):
        await asyncio.sleep(outage)
    assert told(await sim.verdict(episode)) == ("Completed", None, reward, 1)
    assert any("starting afresh" in each for each in warnings(sim)) == (not reward)


@simulated
async def test_a_new_leader_does_not_set_up_again_over_a_restored_sandbox(sim):
    async def replace_leader_after_restore(request, handler):
        answer = await handler(request)
        if (request.method, request.path) == ("PUT", "/v1/snapshot") and not replaced:
            replaced.append(sim.restart_operator())
            sim.agents_answer("PUT baseline", broken="the policy's files broke the grader")
        return answer

    replaced = []
    sim.world.network.middlewares.append(replace_leader_after_restore)
    status = await sim.verdict(await lost_after(sim, 15, files={"/w/f": "given\n"}))
    assert replaced
    assert (*told(status), status["attempts"][1]["output"]) == ("Completed", None, 1, 1, "work\n")


@simulated
async def test_a_command_with_too_much_to_save_goes_on_with_one_warning(sim):
    checkpoint = EVERY_10 | {"maxMib": 1, "atEnd": True}
    episode = await sim.episode("fill /w/large 2; sleep 35", "true", checkpoint=checkpoint)
    assert told(await sim.verdict(episode)) == ("Completed", None, 1, 0)
    (warning,) = warnings(sim)
    assert "none was taken" in warning
    assert stored(sim) == {}


@simulated
async def test_a_trainer_gets_the_state_that_belongs_to_the_files(sim):
    began = {}

    async def policy(box):
        turn = box.state or 0
        lines = (await box.exec("cat /w/turns")).stdout.split()
        began[box.task, box.attempt] = turn, len(lines), len(box.transcript)
        for turn in range(turn, 4):  # noqa: B020
            box.transcript.append(await box.exec(f"echo {turn} >> /w/turns"))
            if (turn, box.attempt) == (3, 0):
                await be_lost(box)
            await box.checkpoint(turn + 1, if_due=box.task == "notice")
        return await box.read_file("/w/turns")

    async def be_lost(box):
        if box.task == "notice":
            assert not await box.checkpoint(4, if_due=True)
            sim.evict(sim.pod_of(box))
        else:
            # The third checkpoint is in slot 0, and the second in slot 1.
            damaged = sorted(stored(sim, box.name).items())[: int(box.task)]
            await rewrite(sim, damaged, without_its_end)
            await sim.kube.delete(sim.pod_of(box), gracePeriodSeconds=0)
        await asyncio.Future()

    checkpoint = {"paths": ["/w"], "every_seconds": 3600, "notice_seconds": 300}
    async with sim.client() as client:
        step = await client.batch(["notice", 0, 1, 2], image="i", checkpoint=checkpoint)
        values = [result.value async for group in step.run(policy) for result in group.results]
    assert values == [b"0\n1\n2\n3\n"] * 4
    resumed = {task: turns for (task, attempt), turns in began.items() if attempt}
    wanted = {"notice": 4, "0": 3, "1": 2, "2": 0}
    assert resumed == {task: (n, n, n) for task, n in wanted.items()}


@simulated
async def test_a_trainer_gets_no_state_if_the_files_could_not_be_restored(sim):
    async def policy(box):
        if box.attempt == 0:
            assert await box.checkpoint("saved")
            sim.evict(sim.pod_of(box))
            await asyncio.Future()
        return box.state, box.attempt

    sim.agents_answer("PUT snapshot", code="Failed", message="unexpected EOF")
    async with sim.client() as client:
        step = await client.batch(["t"], image="i", checkpoint={"paths": ["/w"]})
        ((result,),) = [group.results async for group in step.run(policy)]
    assert (result.outcome, result.value) == ("Completed", (None, 1))


@simulated
async def test_a_restart_gets_no_new_budget_and_too_much_to_save_is_no_way_out(sim):
    async def policy(box):
        if box.attempt == 0:
            await box.exec("sleep 50")
            assert await box.checkpoint()
            await box.exec("fill /w/large 2")
            assert not await box.checkpoint()
            sim.evict(sim.pod_of(box))
        await box.exec("sleep 15")

    async with sim.client() as client:
        checkpoint = {"paths": ["/w"], "max_mib": 1, "notice_seconds": 0}
        step = await client.batch(["t"], image="i", budget_seconds=60, checkpoint=checkpoint)
        ((result,),) = [group.results async for group in step.run(policy)]
    assert (result.outcome, result.restarts) == ("BudgetExceeded", 1)


@simulated
async def test_rollouts_fork_from_a_trainers_sandbox(sim):
    async def policy(box):
        return box.state, (await box.exec("echo own >> /w/f; cat /w/f; cat /w/prompt")).stdout

    async with sim.client() as client:
        async with client.sandbox(image="i", checkpoint={"paths": ["/w"]}) as box:
            await box.write_file("/w/f", "shared\n")
            point = await box.fork_point({"turn": b"7"})
            await box.write_file("/w/f", "later\n")
        tasks = [{"id": "t", "files": {"/w/prompt": "its own"}}]
        step = await client.batch(tasks, image="i", rollouts_per_task=2, start_from=point)
        values = [result.value async for group in step.run(policy) for result in group.results]
        assert values == [({"turn": b"7"}, b"shared\nown\nits own")] * 2
        with pytest.raises(StartFailed, match=r"RestoreFailed.*no checkpoint 'other'"):
            await client.sandbox(image="i", start_from=point | {"checkpoint": "other"})


async def source_of_forks(sim, script="sleep 5; echo costly > /w/built"):
    spec = {"checkpoint": {"paths": ["/w"], "atEnd": True}, "reward": {"files": {"/w/t": "tests"}}}
    return await sim.episode(script, "true", **spec)


async def fork_of(sim, source):
    start = {"episode": source["metadata"]["name"]}
    return await sim.verdict(await sim.episode("cat /w/built; cat /w/t", startFrom=start))


@simulated
async def test_a_fork_waits_for_its_source_and_does_not_get_the_graders_files(sim):
    status = await fork_of(sim, await source_of_forks(sim))
    (attempt,) = status["attempts"]
    assert (status["outcome"], attempt["output"]) == ("Completed", "costly\n")
    assert attempt["resumedFrom"].endswith("/named-end")
    assert "resumedSeconds" not in attempt


@simulated
async def test_a_fork_waits_for_the_store(sim):
    await sim.verdict(source := await source_of_forks(sim))
    with sim.outage(GATEWAY_HOST):
        forking = asyncio.create_task(fork_of(sim, source))
        await until(lambda: warnings(sim), "a warning")
    assert (await forking)["attempts"][0]["output"] == "costly\n"


@pytest.mark.parametrize(
    "cause", ["there is no episode", "has no checkpoint 'end'", "cannot be used", "no space left"]
)
@simulated
async def test_a_fork_that_cannot_be_restored_says_why(sim, cause):
    source = await source_of_forks(sim, "false" if "no checkpoint" in cause else "true")
    await sim.verdict(source)
    if cause == "there is no episode":
        await sim.kube.delete(source)
        await sim.gone(source)
    elif cause == "cannot be used":
        await rewrite(sim, stored(sim).items(), without_its_end)
    sim.agents_answer("PUT snapshot", code="Failed", message="no space left")
    status = await fork_of(sim, source)
    assert told(status) == ("StartFailed", "RestoreFailed", None, 0)
    assert cause in status["message"]
