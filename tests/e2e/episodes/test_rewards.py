"""A real task under the chart's defaults. tests/unit has each kind of fault, with no cluster."""

import json

import pytest

from tests.support.calc_task import FIX, PASS_ALL, TEST, task
from tests.support.desk import write
from tests.support.lab import PYTHON, told

WRITES = json.dumps({"reward": 0.5, "style": 3})


async def test_rewards_tests_and_metadata_reach_the_trainer(shared_lab):
    tests = [f"{TEST}::test_add", f"{TEST}::test_one"]
    honest = task(must_pass=tests, fresh={"carry": ["src"]})
    tasks = [
        {"id": "honest", "metadata": {"do": FIX}, **honest},
        {
            "id": "rigged",
            "metadata": {"do": write("tests/conftest.py", f"import pytest{PASS_ALL}")},
            **task(),
        },
        {
            "id": "named",
            "budget_seconds": 99,
            "resources": {"memory": "100Mi"},
            "metadata": {"do": "true"},
            "reward": {"command": f"echo '{WRITES}' >/logs/r.json", "file": "/logs/r.json"},
        },
        {"id": "broken", "reward": {"command": "pytest /tsets", "fresh": {"carry": ["src"]}}},
    ]

    async def policy(box):
        assert (await box.exec(box.metadata["do"])).exit_code == 0

    async with shared_lab.client() as client:
        step = await client.batch(tasks, image=PYTHON, runtime_class_name=shared_lab.runtime)
        got = {group.task: group.results[0] async for group in step.run(policy)}
    assert {name: (result.reason, result.reward) for name, result in got.items()} == {
        "honest": (None, 1),
        "rigged": ("Tampered", 0),
        "named": (None, 0.5),
        "broken": ("BrokenGrader", None),
    }
    assert got["honest"].tests == {"passed": 2, "total": 2, "notPassed": []}
    assert got["named"].rewards == json.loads(WRITES)


@pytest.mark.soak
async def test_more_than_the_limit_may_be_left_alone_or_renamed(shared_lab):
    # Enough files for gVisor to drop them from its cache, which changes their times.
    fill = "mkdir -p src/$d; head -c 72000000 /dev/zero | split -b 40000 -a 3 - src/$d/"
    episode = await shared_lab.episode(
        "mv src/old src/new",
        "test -s src/new/aaa && test -s src/kept/aaa && test ! -e src/old",
        image=PYTHON,
        setup=["sh", "-c", f"for d in old kept; do {fill}; done"],
        reward={"fresh": {"carry": ["src"]}},
    )
    assert told(await shared_lab.verdict(episode)) == ("Completed", None, 1, 0)
