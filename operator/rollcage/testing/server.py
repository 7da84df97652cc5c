"""Runs the simulated cluster on a thread of its own, behind one port on the loopback."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from rollcage.agent_client.link import Refused
from rollcage.api.settings import Settings
from rollcage.gateway import answers
from rollcage.kube import kinds
from rollcage.testing.player import OPERATOR, Player
from rollcage.testing.pools import Pools
from rollcage.testing.script import Script
from rollcage.testing.simulator.nodes import Machine

# The gateway's own limit, which an application that is mounted in another does not keep.
_MAX_REQUEST_BYTES = 8 << 20


@dataclass(frozen=True)
class Server:
    player: Player
    loop: asyncio.AbstractEventLoop
    url: str
    gateway_url: str
    stopping: asyncio.Event


@contextlib.contextmanager
def serve(settings: Settings, script: Script) -> Iterator[Server]:
    started: concurrent.futures.Future[Server] = concurrent.futures.Future()

    def run() -> None:
        try:
            asyncio.run(_serve(settings, script, started))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run, name="rollcage-fake-cluster", daemon=True)
    thread.start()
    server = started.result()
    try:
        yield server
    finally:
        server.loop.call_soon_threadsafe(server.stopping.set)
        thread.join()


async def _serve(
    settings: Settings, script: Script, started: concurrent.futures.Future[Server]
) -> None:
    player = Player(settings, script)
    world, pools = player.world, Pools(player)
    # A client with route="direct" must not find some real machine at a pod's address.
    world.nodes.addresses = (f"pod-{n}.use-the-gateway-route.invalid" for n in itertools.count())
    world.nodes.add("fake", Machine())

    @web.middleware
    async def with_pools(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await pools.create_if_asked_for(request)
        except Refused as refused:
            return answers.refuse(400, refused.code, str(refused))
        return await handler(request)

    proxy = f"{kinds.SERVICE.path(settings.namespace, settings.gateway_name)}:http/proxy"
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES, middlewares=[with_pools])
    app.add_subapp(proxy, world.gateway_app())
    app.router.add_route("*", "/{path:.*}", world.api.handle)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await world.start_gateway()
    await runner.setup()
    operator = asyncio.create_task(world.run_operator(OPERATOR))
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        url, stopping = f"http://127.0.0.1:{runner.addresses[0][1]}", asyncio.Event()
        started.set_result(Server(player, asyncio.get_running_loop(), url, url + proxy, stopping))
        await stopping.wait()
    finally:
        operator.cancel()
        await runner.cleanup()
        # A task that is cancelled may start another.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await world.close()
