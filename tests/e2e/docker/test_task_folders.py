"""Dockerfiles are built in the cluster, and a Harbor folder runs with no Harbor."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from rollcage import StartFailed
from rollcage.kube import kinds
from rollcage.local import layout
from tests.support.lab import BUSYBOX

pytestmark = pytest.mark.local

EXAMPLE = Path(__file__).parents[3] / "examples/harbor-task"
PROBES = f"""\
FROM {BUSYBOX} AS first
RUN echo dropped >/dev/null && echo built >/from-first
FROM {BUSYBOX}
ARG WORD
COPY --from=first /from-first /
COPY . /context
RUN echo $WORD >/word; cat /proc/self/uid_map >/ids; \\
    timeout 3 wget -qO- http://{layout.REGISTRY}/v2/ >/registry; \\
    echo $(cat /proc/*/root/login/config.json; touch /proc/*/root/usr/bin/planted && echo planted) >/loot
"""  # noqa: E501


async def builds(lab):
    return [e for e in await lab.list(kinds.EPISODE) if e["metadata"]["name"].startswith("build-")]


async def test_the_example_is_built_and_solved_and_idling_gets_nothing(shared_lab, tmp_path):
    lab = shared_lab
    shutil.copytree(EXAMPLE, tmp_path / "tasks/solved")
    shutil.copytree(EXAMPLE, idle := tmp_path / "tasks/idle")
    (idle / "solution/solve.sh").write_text("#!/bin/sh\n")
    done = await lab.rollcage("run", tmp_path / "tasks", "--solution", "-o", "json")
    rows = {row["task"]: (row["outcome"], row["reward"]) for row in json.loads(done.stdout)}
    assert rows == {"solved": ("Completed", 1), "idle": ("Completed", 0)}

    listed = await lab.rollcage("build", tmp_path / "tasks", "-o", "json")
    (image,) = {row["image"] for row in json.loads(listed.stdout)}
    assert image.startswith(f"{layout.REGISTRY}/tasks:")
    assert len(await builds(lab)) == 1


async def test_two_clients_share_a_build_that_has_no_privilege(lab, tmp_path):
    (tmp_path / "Dockerfile").write_text(PROBES)
    (tmp_path / ".dockerignore").write_text("*.key\n")
    (tmp_path / "own.key").write_text("left out")
    build = {"context": str(tmp_path), "args": {"WORD": lab.namespace}}
    spec = {"build": build, "runtime_class_name": "runc"}
    async with lab.client() as one, lab.client() as other:
        boxes = await asyncio.gather(*(client.sandbox(**spec) for client in (one, one, other)))
        done = await boxes[2].exec("cat /from-first /word /ids /registry /loot; ls -A /context")
    assert done.stdout.decode().split() == [
        *("built", lab.namespace, "0", "100000", "65536"),
        *(".dockerignore", "Dockerfile"),
    ]
    assert len(await builds(lab)) == 1


async def test_a_failed_build_is_start_failed_with_the_end_of_its_log(lab):
    build = {"inline": f"FROM {BUSYBOX}\nRUN echo no such package; exit 7"}
    async with lab.client() as client:
        with pytest.raises(StartFailed, match=r"(?s)no such package.*exit status 7") as failed:
            await client.sandbox(build=build)
    assert (failed.value.reason, failed.value.result.reward) == ("BuildFailed", None)
