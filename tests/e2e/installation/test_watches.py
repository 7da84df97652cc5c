"""The operator's caches, cut off from the API server for longer than it remembers changes."""

import asyncio
import logging
import signal

import pytest
import yaml

from rollcage.api import names
from rollcage.controllers.runtime import kopf_watches
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.local import layout
from tests.support import faults, operator
from tests.support.lab import manifest, patiently, until
from tests.support.wire import Wire
from tests.unit.builders import settings

pytestmark = pytest.mark.disruptive


@pytest.fixture
async def wire(tmp_path, monkeypatch):
    config = yaml.safe_load(layout.KUBECONFIG.read_text())
    server = config["clusters"][0]["cluster"]
    async with Wire("127.0.0.1", int(server["server"].rpartition(":")[2])) as wire:
        server["server"] = f"https://127.0.0.1:{wire.port}"
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        yield wire


@pytest.fixture
async def watched(lab, wire, monkeypatch):
    monkeypatch.setattr(kopf_watches, "_PRUNE_EVERY_SECONDS", 1)
    async with Kube(await Credentials.load()) as kube:
        cluster = Cluster(kube, settings(namespaces=[lab.namespace]))
        tasks = await kopf_watches.start(cluster, [kinds.SERVICE])
        yield cluster
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=10)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)


@pytest.mark.local
async def test_the_cache_catches_up_after_410_gone(lab, wire, watched, caplog):
    async def add_service(name):
        service = manifest(kinds.SERVICE, name, spec={"ports": [{"port": 1}]})
        return await lab.create(service, {names.POOL_LABEL: "none"})

    def cached():
        return [service.name for service in watched.services.all()]

    caplog.set_level(logging.DEBUG, "kopf._cogs.clients.watching")
    old = await add_service("old")
    await until(lambda: cached() == ["old"], "the watch to work")

    wire.cut()
    await lab.kube.delete(old)
    await add_service("new")
    async with faults.api_outage(lab.kube):
        pass
    await patiently(lambda: operator.leader(lab.kube), "the API server")
    assert cached() == ["old"]
    wire.is_cut = False

    await until(lambda: cached() == ["new"], "the cache to catch up", 90)
    assert "Restarting the watch-stream for services" in caplog.text  # kopf's words for a 410
