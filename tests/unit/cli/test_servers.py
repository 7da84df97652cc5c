"""Each server, at its command's default address, answers on IPv4 and IPv6."""

import asyncio
import errno
import inspect
import signal
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

from rollcage.agent_client import agent, tokens
from rollcage.agent_client.link import ANSWER_HEADER, TOKEN_HEADER, new_session
from rollcage.api import names
from rollcage.api.settings import E2bSettings
from rollcage.cli import servers
from rollcage.concurrency import running
from rollcage.controllers import main as operator
from rollcage.controllers.usage import gpu_monitor
from rollcage.gateway import main as gateway
from rollcage.gpus.readings import Reading
from rollcage.kube.cache import Cache
from rollcage.kube.credentials import Credentials
from rollcage.kube.mirror import Mirror
from rollcage.testing.simulator.world import NoLogin
from rollcage.verifier import server as verifier
from tests.support.verifier import Scripted
from tests.unit.gateway.test_gateway import named


async def _verifier(host, port, _):
    async with verifier.listening(Scripted(), Reading, host, port):
        await asyncio.Future()


STARTS = {
    "operator": lambda host, port, _: operator._serve_probes(None, host, port),
    "gateway": lambda host, port, folder: gateway.run(
        SimpleNamespace(scopes=[None], e2b=E2bSettings()), str(folder), host, port
    ),
    "verifier": _verifier,
    "gpu_monitor": lambda host, port, folder: gpu_monitor.run("n", [], folder / "none", host, port),
}


@pytest.fixture
async def start(monkeypatch, tmp_path):
    """With no cluster to watch. It stops the sites that the servers leave to their exit."""
    sites, start_site, has_started = [], web.TCPSite.start, asyncio.Event()

    async def note(site):
        await start_site(site)
        sites.append(site)
        has_started.set()

    monkeypatch.setattr(web.TCPSite, "start", note)
    monkeypatch.setattr(Credentials, "load", lambda: asyncio.sleep(0, NoLogin("n")))
    monkeypatch.setattr(Mirror, "fill", lambda _: asyncio.sleep(0))
    monkeypatch.setattr(Mirror, "follow", lambda _: asyncio.Event().wait())

    @asynccontextmanager
    async def start(name):
        host = inspect.signature(getattr(servers, name)).parameters["host"].default
        with running(STARTS[name](host, port := unused_port(), tmp_path)) as tasks:
            await asyncio.wait_for(has_started.wait(), 30)
            yield port
        await asyncio.wait(tasks)

    yield start
    await sites[0]._runner.cleanup()
    asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)


async def health(name, host, port):
    path = "health" if name == "verifier" else "healthz"
    async with aiohttp.request("GET", f"http://{host}:{port}/{path}") as response:
        return response.status


@pytest.mark.parametrize("name", STARTS)
async def test_both_families_are_served(start, name):
    async with start(name) as port:
        assert [await health(name, host, port) for host in ("127.0.0.1", "[::1]")] == [200, 200]


@pytest.mark.parametrize("name", STARTS)
async def test_a_kernel_without_ipv6_is_served_on_ipv4(start, name, monkeypatch):
    class WithoutIpv6(socket.socket):
        def __init__(self, family=-1, *others, **options):
            if family == socket.AF_INET6:
                raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
            super().__init__(family, *others, **options)

    monkeypatch.setattr(socket, "socket", WithoutIpv6)
    async with start(name) as port:
        assert await health(name, "127.0.0.1", port) == 200


@pytest.mark.parametrize("route", ["sandboxes/n/pod/v1/journal", "verifiers/n/pool/classify"])
async def test_the_gateway_forwards_to_ipv6_addresses(route, monkeypatch):
    async def answer(request):
        return web.Response(text=request.remote, headers={ANSWER_HEADER: "1"})

    pods, services, behind = Cache(dict), Cache(dict), web.Application()
    annotations = {names.TOKEN_HASH_ANNOTATION: tokens.digest("t")}
    pods.put(named({"address": "::1"}, "n", "pod", annotations=annotations))
    services.put(
        named(
            {"spec": {"clusterIP": "::1", "selector": {"a": "b"}}},
            "n",
            "pool-verifier",
            annotations=annotations,
        )
    )
    behind.router.add_post("/{path:.*}", answer)
    async with TestServer(behind, host="::1") as target, new_session() as session:
        monkeypatch.setattr(agent, "AGENT_PORT", target.port)
        monkeypatch.setattr(names, "VERIFIER_PORT", target.port)
        app = gateway.application(session, None, pods, services, Cache(dict), None)
        async with TestServer(app) as server:
            url = server.make_url(f"/v1/{route}")
            async with session.post(url, headers={TOKEN_HEADER: "t"}) as response:
                assert (response.status, await response.text()) == (200, "::1")
