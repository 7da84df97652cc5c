"""A real task under the chart's defaults. tests/unit has each kind of fault, with no cluster."""

import json

from tests.support.calc_task import FIX, PASS_ALL, TEST, task
from tests.support.desk import write
from tests.support.lab import PYTHON

WRITES = json.dumps({"reward": 0.5, "style": 3})


async def test_rewards_tests_and_metadata_reach_the_trainer(shared_lab):
    tests = [f"{TEST}::test_add", f"{TEST}::test_one"]
    # Enough files for gVisor to drop them from its cache, which changes their times.
    setup = "mkdir src/data; head -c 72000000 /dev/zero | split -b 40000 -a 3 - src/data/"
    honest = task(must_pass=tests, fresh={"carry": ["src"]}) | {"setup": setup}
    tasks = [
        {"id": "honest", "metadata": {"do": f"{FIX}mv src/data src/moved"}, **honest},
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
