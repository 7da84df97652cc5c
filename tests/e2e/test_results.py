"""Results outlive their resources, on the default volume and in S3."""

import base64
import csv
import gzip
import io
import json
import signal
import sys

import pytest
from pyarrow import parquet

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.local import layout, processes
from rollcage.views.fields import holds
from tests.support import operator, s3
from tests.support.lab import command, manifest, until

SECRET = "hunter2-correct-horse"


def rows_in(printed):
    return [json.loads(line) for line in printed.stdout.splitlines()]


async def test_a_batch_that_is_gone_still_has_its_results(lab, tmp_path):
    data = {"key": base64.b64encode(f"{SECRET}\n".encode()).decode()}
    await lab.create(manifest(kinds.SECRET, "s", data=data), {names.SANDBOX_SECRET_LABEL: "true"})
    template = lab.sandbox(
        "mkdir out; echo $ROLLCAGE_TASK_ID $KEY | tee out/note; ln -s note out/link; : >other",
        "echo graded >&2",
        secretEnv={"KEY": {"name": "s", "key": "key"}},
        artifacts=["out"],
    )
    tasks = [{"id": "=1+1, ü"}, {"id": "b", "setup": ["false"]}]
    batch = await lab.batch(template, tasks, run="a run", step=3, ttlSecondsAfterFinished=0)
    name = batch["metadata"]["name"]
    await lab.until_no(kinds.BATCH, kinds.EPISODE, kinds.POD)

    first, second = rows_in(await lab.rollcage("results", name, "-o", "jsonl"))
    wanted = {"version": 1, "run": "a run", "step": 3, "task": "=1+1, ü", "reward": 1.0}
    assert wanted.items() <= first.items()
    (attempt,) = first["attempts"]
    assert all(attempt[field] for field in ("node", "imageDigest", "startedAt", "endedAt"))
    assert attempt["output"] == "=1+1, ü [redacted]\n"
    assert (second["reason"], second["reward"]) == ("SetupFailed", None)
    assert first["specHash"] != second["specHash"]

    table = csv.DictReader(io.StringIO((await lab.rollcage("results", name, "-o", "csv")).stdout))
    assert [(row["task"], row["reward"]) for row in table] == [("'=1+1, ü", "1.0"), ("b", "")]
    await lab.rollcage("results", name, "--file", tmp_path / "rows.parquet")
    assert parquet.read_table(tmp_path / "rows.parquet")["reward"].to_pylist() == [1.0, None]

    assert "Pick one" in (await lab.rollcage("logs", name, check=False)).stderr
    printed = (await lab.rollcage("logs", name, "--task", first["task"])).stdout
    assert "=1+1, ü [redacted]\n$ sh -c 'echo graded >&2'\ngraded\n" in printed
    await lab.rollcage("artifacts", name, tmp_path / "kept", "--task", first["task"])
    assert (tmp_path / "kept/out/link").read_text() == "=1+1, ü [redacted]\n"
    assert [path.name for path in (tmp_path / "kept").iterdir()] == ["out"]


@pytest.mark.local
async def test_no_stored_byte_is_a_secrets_even_if_it_changed_meanwhile(lab):
    secret = manifest(kinds.SECRET, "s", stringData={"key": SECRET})
    secret = await lab.create(secret, {names.SANDBOX_SECRET_LABEL: "true"})
    source = [{"path": "/tmp/key", "secret": "s", "key": "key"}]
    spec = lab.sandbox(None, filesFrom=source, artifacts=["/tmp/*"])
    async with lab.client() as client, client.sandbox(**spec) as box:
        await lab.kube.merge(secret, {"stringData": {"key": "another"}})
        await box.exec(f"cat /tmp/key; : >/tmp/{SECRET}")
        await box.finish()
    await lab.stored((await lab.list(kinds.EPISODE))[0])
    files = [path for path in (layout.RESULTS / "v1" / lab.namespace).rglob("*") if path.is_file()]
    contents = [(gzip.decompress if f.suffix == ".gz" else bytes)(f.read_bytes()) for f in files]
    assert [(SECRET.encode() in c, b"[redacted]" in c) for c in contents] == [(False, True)] * 3
    direct = await lab.rollcage("results", box.name, "--store", layout.RESULTS, "-o", "jsonl")
    assert [row["outcome"] for row in rows_in(direct)] == ["Completed"]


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
