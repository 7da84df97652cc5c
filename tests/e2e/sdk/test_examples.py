"""The examples, run as a user would."""

import asyncio
import struct
import sys

import pytest

from rollcage.local import layout
from tests.support import browser_image
from tests.support.lab import command

pytestmark = pytest.mark.soak
EXAMPLES = layout.checkout() / "examples"


async def run(name, lab, *options):
    script = EXAMPLES / name / "run.py"
    return (await command(sys.executable, script, "-n", lab.namespace, *options)).stdout


async def test_only_a_real_fix_of_the_repository_is_rewarded(lab):
    assert (await run("repository", lab)).splitlines() == [
        "fixes both bugs: its own tests pass, reward 1",
        "fixes one bug: its own tests fail, reward 0.75",
        "guts the tests: its own tests pass, reward 0.5",
        "exits on import: its own tests pass, reward 0",
    ]


@pytest.fixture(scope="module")
async def image():
    return await asyncio.to_thread(browser_image.load)


@pytest.mark.local
@pytest.mark.parametrize("runtime", ["runc", "gvisor"])
async def test_the_browser_shows_what_a_click_did(lab, image, tmp_path, runtime):
    printed = await run("browser", lab, "--runtime", runtime, "--out", tmp_path)
    assert sorted(printed.splitlines()) == [
        "coffee, rollout 0: reward 0",
        "coffee, rollout 1: reward 1",
        "tea, rollout 0: reward 1",
        "tea, rollout 1: reward 0",
    ]
    seen = {path.stem: path.read_bytes() for path in tmp_path.glob("*.png")}
    assert len(seen) == 8
    for png in seen.values():
        assert (png[1:4], struct.unpack(">II", png[16:24])) == (b"PNG", (640, 480))
    assert len({seen["tea-0-0"], seen["tea-0-1"], seen["tea-1-1"]}) == 3
