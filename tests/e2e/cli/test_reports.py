"""A run's report: from the real store, and in a browser."""

import json

import pytest
from pytest import approx

from rollcage.kube import kinds
from rollcage.local import layout
from tests.support.browser import Browser
from tests.support.learner import HTML_TASK, Learner


async def report(lab, *arguments):
    return json.loads((await lab.rollcage("report", "-o", "json", *arguments)).stdout)


async def test_a_run_is_reported_after_its_batch_is_gone(lab):
    await lab.batch(lab.sandbox("true", "true"), run="r", step=0, ttlSecondsAfterFinished=0)
    await lab.until_no(kinds.BATCH)
    async with lab.client() as client:
        await client.run("r").log(step=0, gpu_hours=2)
    found = await report(lab, "r")
    assert (found["mean_reward"], found["usable_episodes"], found["gpu_hours"]) == (1, 1, approx(2))
    assert found["spending"]["by_part"]["useful"]["cpu_hours"] > 0
    assert "sha256:" in found["reproduce"]["image_digests"][0]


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
