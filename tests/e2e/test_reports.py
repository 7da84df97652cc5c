"""A run's report: while it runs, after its batches are gone, and in a browser."""

import asyncio
import json

import pytest
from pytest import approx

from rollcage import Client
from rollcage.kube import kinds
from rollcage.local import layout
from tests.support.browser import Browser
from tests.support.lab import until
from tests.support.learner import HTML_TASK, Learner

RUN = "sweep 1/<b>ü</b>"


async def report(lab, *arguments):
    return json.loads((await lab.rollcage("report", "-o", "json", *arguments)).stdout)


async def test_a_run_is_reported_while_it_runs_and_after_its_batches_are_gone(lab):
    async def policy(box):
        await box.exec("true")
        await box.exec(f"echo {box.task} >answer")

    spec = lab.sandbox(None, "grep -q 1 answer") | {"run": RUN, "ttl_seconds_after_finished": 0}
    async with lab.client() as client:
        run = client.run(RUN)
        await run.describe(code_version="abc123")  # before the namespace has a key
        training = await client.batch([0, 1], step=0, stage="debug", **spec)
        evaluation = await client.batch([1], step=0, evaluation=True, **spec)
        for step in (training, evaluation):
            assert [group async for group in step.run(policy)]
        advice = await run.advice()
        assert (advice.reason, advice.evaluations, advice.should_stop) == (
            "TooLittleData",
            1,
            False,
        )
        await run.log(step=0, gpu_hours=2, updates=4)

        unfinished = await lab.batch(lab.sandbox("sleep 3600"), run=RUN, step=1)

        async def has_begun():
            return any(e["status"]["phase"] == "Running" for e in await lab.list(kinds.EPISODE))

        await until(has_begun, "the last batch to begin")
        assert (await report(lab, RUN))["batches"][-1]["finished"] is False
    await lab.kube.delete(unfinished)
    await lab.until_no(kinds.BATCH, kinds.EPISODE)

    found = await report(lab, RUN)
    assert [(s["step"], s["mean_reward"]) for s in found["steps"] if s["finished"]][:1] == [
        (0, 0.5)
    ]
    assert [point["score"] for point in found["evaluations"]["evaluation"]] == [1]
    assert (len(found["batches"]), found["usable_episodes"], found["solved_tasks"]) == (3, 2, 1)
    assert found["gpu_hours"] == approx(2)
    assert found["spending"]["by_part"]["useful"]["cpu_hours"] > 0
    assert found["throughput"]["environment_steps"] >= 6
    assert found["reproduce"]["code_versions"] == ["abc123"]
    assert "sha256:" in found["reproduce"]["image_digests"][0]
    assert (await report(lab, training.name))["mean_reward"] == 0.5


async def test_a_blocking_trainer_is_told_to_stop_on_a_plateau(lab):
    await lab.verdict(await lab.batch(lab.sandbox("true", setup=["false"], maxRestarts=0)))

    def train():
        with Client(lab.namespace) as client:
            run = client.run("flat")
            for step, score in enumerate([0.1, 0.5, 0.5, 0.49, 0.5, 0.5, 0.9]):
                run.log(step=step, gpu_hours=3)
                run.log_evaluation(step, score)
                if (advice := run.advice()).should_stop:
                    return step, advice
        return None

    step, advice = await asyncio.to_thread(train)
    assert (step, advice.reason, advice.best_step) == (5, "Plateau", 1)
    assert (advice.spent_on_it.gpu_hours, advice.spent_since.gpu_hours) == (3, 12)


@pytest.mark.local
@pytest.mark.soak
async def test_the_page_of_a_real_run_in_a_browser_with_no_network(lab, tmp_path):
    async with lab.client() as client:
        await Learner(lab, client, "shell-tasks", seed=1).train(steps=9, preempt_at=3)
    await lab.until_no(kinds.BATCH)
    page = tmp_path / "report.html"
    found = await report(lab, "shell-tasks", "--html", page, "--store", layout.RESULTS)
    assert found["evaluations"]["evaluation"][-1]["score"] > found["steps"][0]["mean_reward"]
    assert found["reliability"]["preemptions"] == 1
    assert found["reliability"]["stragglers"] > 0

    shown = "[...document.querySelectorAll('.chart')].filter(c => c.checkVisibility())"
    with Browser(tmp_path / "profile") as browser:
        browser.open(page)
        timelines = "document.querySelector('section:has(.timelines)').getBoundingClientRect()"
        browser.screenshot(tmp_path / "report.png", browser.evaluate(f"{timelines}.bottom") + 10)
        requested = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
        assert [url for url in requested if not url.startswith("data:")] == [page.as_uri()]
        assert not browser.seen("Log.entryAdded")
        assert HTML_TASK in browser.evaluate("document.body.innerText")
        assert browser.evaluate("document.querySelectorAll('img, script').length") == 0
        assert browser.evaluate("document.querySelectorAll('circle.preemption').length") == 1
        assert browser.evaluate(f"{shown}.map(c => c.querySelectorAll('.c0 circle').length)") == [
            9,
            9,
        ]
        browser.evaluate("document.querySelector('label[for^=episodes]').click()")
        assert browser.evaluate(f"{shown}.map(c => c.ariaLabel)") == [
            "Mean reward against Episodes",
            "Success rate against Episodes",
        ]
        browser.open(page, width=390)
        assert browser.evaluate("document.documentElement.scrollWidth") == 390
