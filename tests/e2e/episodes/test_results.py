"""Results outlive their resources, on the default volume and in S3."""

import asyncio
import gzip
import json
import signal
import sys

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.local import layout, processes
from rollcage.views.fields import holds
from tests.support import operator, s3
from tests.support.lab import command, manifest, until

SECRET = "hunter2-correct-horse"


def rows_in(printed):
    return [json.loads(line) for line in printed.stdout.splitlines()]


@pytest.mark.local
async def test_a_batch_that_is_gone_still_has_its_results_and_no_secret(lab, tmp_path):
    secret = manifest(kinds.SECRET, "s", stringData={"key": f"{SECRET}\n"})
    await lab.create(secret, {names.SANDBOX_SECRET_LABEL: "true"})
    template = lab.sandbox(
        "mkdir out; echo ü $KEY | tee out/note; ln -s note out/link; : >other",
        "echo graded >&2",
        secretEnv={"KEY": {"name": "s", "key": "key"}},
        artifacts=["out"],
    )
    name = (await lab.batch(template, ttlSecondsAfterFinished=0))["metadata"]["name"]
    await lab.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)

    served, direct, logs, _ = await asyncio.gather(
        lab.rollcage("results", name, "-o", "jsonl"),
        lab.rollcage("results", name, "-o", "jsonl", "--store", layout.RESULTS),
        lab.rollcage("logs", name),
        lab.rollcage("artifacts", name, tmp_path),
    )
    (row,) = rows_in(served)
    assert (row["reward"], row["attempts"][0]["output"]) == (1, "ü [redacted]\n")
    assert rows_in(direct) == [row]
    assert "ü [redacted]\n$ sh -c 'echo graded >&2'\ngraded\n" in logs.stdout
    assert (tmp_path / "out/link").read_text() == "ü [redacted]\n"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    files = [path for path in (layout.RESULTS / "v1" / lab.namespace).rglob("*") if path.is_file()]
    contents = [(gzip.decompress if f.suffix == ".gz" else bytes)(f.read_bytes()) for f in files]
    assert [SECRET.encode() in content for content in contents] == [False] * 4


@pytest.fixture
async def bucket(kube, tmp_path):
    server, values = s3.Server(tmp_path), await operator.installed_values()
    try:
        await server.start()
        await operator.install(values, {"results": {"url": s3.URL, "env": s3.ENV}})
        await operator.one_gateway(kube)
        yield server
    finally:
        await operator.install(values)
        await operator.one_gateway(kube)
        await server.stop()


@pytest.mark.local
@pytest.mark.disruptive
@pytest.mark.soak
async def test_an_outage_of_s3_and_a_new_leader_lose_nothing(lab, bucket, tmp_path):
    async def policy(box):
        if box.task == "2":
            await until(lambda: stored_rows(2), "the first two to be stored")
            await bucket.stop()
        await box.exec(f"echo task {box.task}; head -c 6000000 /dev/urandom >/tmp/blob")

    async def stored_rows(count):
        cli = (sys.executable, "-m", "rollcage", "results", "step", "-n", lab.namespace, "-ojsonl")
        env = ("env", *(f"{name}={value}" for name, value in s3.ENV.items()), "NO_PROXY=*")
        found = await command(*processes.in_network(), *env, *cli, "--store", s3.URL, check=False)
        return len(rows_in(found)) == count

    template = lab.sandbox(None, "true", artifacts=["/tmp/blob"])
    async with lab.client() as client:
        step = await client.batch(
            range(5), name="step", template=template, parallelism=1, ttl_seconds_after_finished=0
        )
        assert [group.rewards async for group in step.run(policy)] == [[1]] * 5

    (batch,) = await lab.list(kinds.BATCH)
    await lab.verdict(batch)
    assert operator.send_signal(await operator.leader(lab.kube), signal.SIGKILL)

    async def is_waiting():
        lines = (await operator.metrics(lab.kube)).splitlines()
        return "rollcage_unstored_results 0.0" not in lines

    await until(is_waiting, "the new leader to try")
    assert not holds(await lab.fresh(batch), "Stored")
    await bucket.start()
    await lab.until_no(kinds.BATCH, kinds.POD)

    assert await stored_rows(5)
    rows = rows_in(await lab.rollcage("results", "step", "-o", "jsonl"))
    assert [(row["task"], row["reward"]) for row in rows] == [(str(n), 1) for n in range(5)]
    for task in "024":
        assert f"task {task}\n" in (await lab.rollcage("logs", "step", "--task", task)).stdout
        await lab.rollcage("artifacts", "step", tmp_path / task, "--task", task)
        assert (tmp_path / task / "tmp/blob").stat().st_size == 6_000_000
