"""How a trainer gets to a FakeCluster, and what is left of it afterwards."""

import gc
import importlib
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from yarl import URL

import rollcage
from rollcage.testing import FakeCluster


def test_the_users_own_variables_are_ignored_and_then_restored(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as own_gateway:
        own_gateway.setblocking(False)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
        monkeypatch.setenv(
            "ROLLCAGE_GATEWAY_URL", f"http://127.0.0.1:{own_gateway.getsockname()[1]}"
        )
        monkeypatch.delenv("ROLLCAGE_ROUTE", raising=False)
        before = dict(os.environ)
        with FakeCluster() as cluster, rollcage.Client("team") as client:
            cluster.on_command(f"touch {tmp_path}/ran", "scripted")
            box = client.sandbox(image="any")
            assert box.exec(f"touch {tmp_path}/ran").stdout == b"scripted"
            assert box.finish().attempts[0]["address"].endswith(".invalid")
        assert (dict(os.environ), list(tmp_path.iterdir())) == (before, [])
        with pytest.raises(BlockingIOError):
            own_gateway.accept()


def test_the_command_line_reads_a_run_that_its_spend_limit_stopped():
    card = {"version": 1, "currency": "USD", "offers": [{"name": "cpu", "cpuHour": 1}]}
    with FakeCluster(values={"costs": {"rateCard": card}}) as cluster:
        spec = {"image": "any", "parallelism": 1, "spend_limit": {"cost": 0}}
        step = cluster.client().batch([{"id": "a"}], name="costly", **spec)
        assert [group.results[0].reason for group in step.run(lambda box: None)] == ["SpendLimit"]
        argv = [sys.executable, "-m", "rollcage", "results", "costly", "-o", "jsonl"]
        row = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
    assert (row["task"], row["reason"]) == ("a", "SpendLimit")


@pytest.mark.filterwarnings("error")
def test_nothing_is_left_even_with_work_under_way(caplog, capfd):
    gc.collect()
    caplog.set_level(logging.WARNING)
    threads = set(threading.enumerate())
    with FakeCluster() as cluster:
        env, client = cluster.env, cluster.client()
        box = client.sandbox(image="any", detached=True)
        client.batch([{"id": "a"}], image="any", rollouts_per_task=4, detached=True)
        box.write_file("kept", "x")
        cluster.set_reward(1)
        reward = {"command": "grade", "fresh": {"carry": ["kept"]}}
        graded = client.sandbox(image="any", reward=reward, detached=True)
        graded.write_file("kept", "x")
        assert graded.finish().reward == 1
    assert cluster.sandboxes()[0].files == {"/workspace/kept": b"x"}
    del cluster, client, box, graded
    gc.collect()
    assert set(threading.enumerate()) <= threads
    assert not Path(env["KUBECONFIG"]).parent.exists()
    socket.create_server(("127.0.0.1", URL(env["ROLLCAGE_GATEWAY_URL"]).port)).close()
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_two_clusters_can_grade_at_once(caplog):
    reward = {"command": "grade", "fresh": {"carry": ["."]}}
    spec = {"image": "any", "rollouts_per_task": 6, "reward": reward}
    with FakeCluster() as first, FakeCluster() as second:
        for cluster, score in ((first, 0.25), (second, 0.5)):
            cluster.set_reward(score)
            step = cluster.client().batch([{"id": "a"}], **spec)
            (group,) = step.run(lambda box: box.write_file("answer", ""))
            assert group.rewards == [score] * 6
    assert caplog.text == ""


def test_a_missing_extra_is_named(monkeypatch):
    class Without:
        def find_spec(self, name, *_):
            if name == "rollcage.testing.cluster":
                raise ModuleNotFoundError(name="tree_sitter")

    monkeypatch.setattr(sys, "meta_path", [Without(), *sys.meta_path])
    for name in ("rollcage.testing", "rollcage.testing.cluster"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ModuleNotFoundError, match=r"needs tree_sitter.*`testing` extra"):
        importlib.import_module("rollcage.testing")
