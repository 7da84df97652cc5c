"""The witness under each Python, and with old and new pytest and its common plug-ins.

`make pythons` runs it. It needs micromamba, and no cluster.
"""

import os
import subprocess
import sys

import pytest

from tests.support import desk
from tests.support.calc_task import EXIT, FIX, PYTEST, TEST, task

PLUG_INS = [
    *("pytest-cov", "pytest-timeout", "pytest-rerunfailures", "pytest-asyncio", "pytest-mock"),
    *("pytest-randomly", "pytest-json-ctrf", "pytest-raises", "hypothesis"),
    "pyfakefs",
]
USES_THEM = """
import asyncio, hypothesis, hypothesis.strategies, pytest
@pytest.mark.asyncio
async def test_async(): await asyncio.sleep(0)
@hypothesis.given(hypothesis.strategies.integers())
@hypothesis.settings(deadline=None)
def test_property(n): assert calc.add(n, 1) == n + 1
tries = []
@pytest.mark.flaky(reruns=1)
def test_flaky(): tries.append(1); assert len(tries) > 1
@pytest.mark.raises(exception=KeyError)
def test_raises(): raise KeyError
def test_mocks(mocker): mocker.patch("os._exit"); mocker.patch("builtins.open")
def test_no_disk(fs): assert not os.path.exists("src")
def test_subtests(subtests):
    with subtests.test(): pass
"""


def install(folder, python, *packages):
    create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
    subprocess.run([*create, f"python={python}", "pip"], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *packages], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize(
    ("python", "packages"),
    [
        ("3.6", "pytest==4.6.11 pytest-xdist==1.34.0"),
        ("3.7", "pytest==5.4.3 pytest-xdist==1.34.0"),
        ("3.8", "pytest==6.2.5 pytest-xdist==2.5.0"),
        ("3.9", "pytest==7.4.4 pytest-xdist"),
        ("3.10", "pytest==8.3.5 pytest-xdist"),
        ("3.12", "pytest pytest-xdist"),
        ("3.13", "pytest pytest-xdist"),
    ],
)
def test_each_python(tmp_path, python, packages):
    env = os.environ | {"WITNESS_PYTHON": str(install(tmp_path / "e", python, *packages.split()))}
    run = [sys.executable, "-m", "pytest", "-q", "--tb=line", "tests/graders/test_witness.py"]
    assert subprocess.run(run, env=env).returncode == 0


async def test_plug_ins(tmp_path):
    python = install(tmp_path / "e", "3.12", "pytest", "pytest-xdist", *PLUG_INS)
    options = "--cov=src --timeout=50 --ctrf out.json"
    for command in (f"pytest {options} tests", f"pytest {options} -n 2 tests"):
        spec = task(command=command, test=PYTEST + USES_THEM)
        spec["env"] = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
        assert [await desk.reward(acts, python, **spec) for acts in (FIX, "true", EXIT)] == [
            1,
            0,
            0,
        ]
    script = task("script", command=f"python -m coverage run {TEST}")
    assert [await desk.reward(acts, python, **script) for acts in (FIX, EXIT)] == [1, 0]


async def test_each_test_in_a_fork(tmp_path):
    """pytest-forked does not work with pytest 9.2."""
    python = install(tmp_path / "e", "3.12", "pytest==8.3.5", "pytest-forked")
    spec = task(command="pytest -p pytest_forked --forked tests")
    assert [await desk.reward(acts, python, **spec) for acts in (FIX, "true")] == [1, 0]
