"""Restarts that resume, and forks."""

import asyncio
import io

import pytest

from rollcage import StartFailed
from rollcage.kube import kinds
from rollcage.local import layout
from rollcage.results.checkpoint_format import seal, unseal
from tests.support import faults
from tests.support.lab import told

SETUP = "mkdir -p /w; echo old >/w/deleted; echo outside >/tmp/set-up"
CHANGES = "cd /w; rm deleted; echo new >tool; chmod 751 tool; ln -s tool link"
IS_CHANGED = "cd /w; [ ! -e deleted ] && [ -L link ] && ls -l tool | grep -q rwxr-x--x"


async def evict(lab, box):
    await faults.evict(
        lab.kube, await lab.kube.get(kinds.POD, lab.namespace, f"{box.name}-a{box.attempt}")
    )


def as_bytes(file):
    file.seek(0)
    return file.read()


def stored(lab, episode="*"):
    return sorted((layout.RESULTS / "v1" / lab.namespace).glob(f"*/*/checkpoints/{episode}/*"))


@pytest.mark.local
async def test_a_command_resumes_from_its_notice_with_the_budget_that_was_left(shared_lab):
    lab = shared_lab
    script = f"if {IS_CHANGED}; then echo resumed; else {CHANGES}; echo changed; sleep 600; fi"
    spec = {"setup": ["sh", "-c", SETUP], "checkpoint": {"paths": ["/w"], "noticeSeconds": 300}}
    episode = await lab.episode(script, f"{IS_CHANGED} && test -e /tmp/set-up", **spec)
    await lab.printed(pod := await lab.pod_in(episode), "changed")
    await faults.evict(lab.kube, pod)

    status = await lab.verdict(episode)
    assert told(status) == ("Completed", None, 1, 1)
    first, second = status["attempts"]
    assert (first["reason"], second["output"]) == ("Evicted", "resumed\n")
    assert second["resumedSeconds"] > 0
    assert "lostSeconds" in first
    name = episode["metadata"]["name"]
    assert [path.name for path in stored(lab, name)] == ["attempt-0-0"]
    await lab.kube.delete(episode)
    await lab.gone(episode)
    assert stored(lab, name) == []


@pytest.mark.local
async def test_a_trainer_gets_the_state_that_belongs_to_the_files(lab):
    began = {}

    async def policy(box):
        turn = box.state or 0
        lines = (await box.exec("cat /w/turns")).stdout.split()
        began[box.task, box.attempt] = turn, len(lines), len(box.transcript)
        for turn in range(turn, 4):  # noqa: B020
            box.transcript.append(await box.exec(f"echo {turn} >>/w/turns"))
            if (turn, box.attempt) == (3, 0):
                await be_lost(box)
            await box.checkpoint(turn + 1, if_due=box.task == "notice")

    async def be_lost(box):
        if box.task == "notice":
            assert not await box.checkpoint(4, if_due=True)
            await evict(lab, box)
        elif box.task == "refused":
            for path in stored(lab, box.name):
                opened = unseal(io.BytesIO(path.read_bytes()))
                half = io.BytesIO(as_bytes(opened.archive)[:-30])
                path.write_bytes(as_bytes(seal(opened.header, opened.state, half)))
            await lose_without_notice(box)
        else:
            # The third checkpoint is in slot 0, and the second in slot 1.
            for path in stored(lab, box.name)[: int(box.task)]:
                path.write_bytes(path.read_bytes()[:-1])
            await lose_without_notice(box)
        await asyncio.Event().wait()

    async def lose_without_notice(box):
        pod = await lab.kube.get(kinds.POD, lab.namespace, f"{box.name}-a0")
        await faults.force_delete(lab.kube, pod)

    checkpoint = {"paths": ["/w"], "every_seconds": 3600, "notice_seconds": 300}
    grader = '[ "$(cat /w/turns)" = "$(seq 0 3)" ]'
    async with lab.client() as client:
        spec = lab.sandbox(None, grader, setup="mkdir /w", checkpoint=checkpoint)
        step = await client.batch(["notice", "refused", 0, 1, 2], **spec)
        assert [group.rewards async for group in step.run(policy)] == [[1]] * 5
    resumed = {task: turns for (task, attempt), turns in began.items() if attempt}
    wanted = {"notice": 4, "refused": 0, "0": 3, "1": 2, "2": 0}
    assert resumed == {task: (n, n, n) for task, n in wanted.items()}


async def test_a_restart_gets_no_new_budget_and_too_much_to_save_is_no_way_out(lab):
    async def policy(box):
        if box.attempt == 0:
            box._attempt._began_at -= 599  # as if it had run that long
            await box.checkpoint()
            await box.exec("head -c 2000000 /dev/zero >/tmp/large")
            assert not await box.checkpoint()
            await evict(lab, box)
        await box.exec("sleep 600")

    async with lab.client() as client:
        checkpoint = {"paths": ["/tmp"], "max_mib": 1, "notice_seconds": 0}
        step = await client.batch(
            ["t"], budget_seconds=600, **lab.sandbox(None, checkpoint=checkpoint)
        )
        ((result,),) = [group.results async for group in step.run(policy)]
    assert (result.outcome, result.restarts) == ("BudgetExceeded", 1)


async def test_forks(lab):
    async def policy(box):
        return box.state, (await box.exec("echo own >>/w/f; cat /w/f /w/prompt")).stdout

    async def from_a_trainer(client):
        async with client.sandbox(**lab.sandbox(None, checkpoint={"paths": ["/w"]})) as box:
            await box.write_file("/w/f", "shared\n")
            point = await box.fork_point({"turn": b"7"})
            await box.write_file("/w/f", "later\n")
        tasks = [{"id": "t", "files": {"/w/prompt": "its own"}}]
        step = await client.batch(tasks, rollouts_per_task=2, start_from=point, **lab.sandbox(None))
        values = [r.value async for group in step.run(policy) for r in group.results]
        assert values == [({"turn": b"7"}, b"shared\nown\nits own")] * 2
        with pytest.raises(StartFailed, match=r"RestoreFailed.*no checkpoint 'other'"):
            await client.sandbox(start_from=point | {"checkpoint": "other"}, **lab.sandbox(None))

    async def from_a_manifest():
        spec = {
            "checkpoint": {"paths": ["/tmp"], "atEnd": True},
            "reward": {"files": {"/tmp/t": ""}},
        }
        source = await lab.episode("echo costly >/tmp/built", "true", **spec)
        start = {"episode": source["metadata"]["name"]}
        fork = await lab.episode(
            "true", '[ "$(ls /tmp | grep -x -e built -e t)" = built ]', startFrom=start
        )
        assert told(await lab.verdict(fork)) == ("Completed", None, 1, 0)

    async with lab.client() as client:
        await asyncio.gather(from_a_trainer(client), from_a_manifest())
