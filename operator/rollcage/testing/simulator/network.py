"""HTTP with no sockets, so that pods can have any address and a test's clock can skip ahead."""

import asyncio
import contextvars
import errno
from collections.abc import Callable
from typing import Any, cast

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from aiohttp.typedefs import Handler, Middleware


class Network:
    """Servers by host name. Ports are ignored."""

    def __init__(self) -> None:
        # Each sees every request before its server does. `request.remote` names the caller.
        self.middlewares: list[Middleware] = []
        # Hosts and callers that get no new connection.
        self.down: set[str] = set()
        self._servers: dict[str, Callable[[], asyncio.Protocol]] = {}
        self._open: set[_End] = set()

    def serve(self, host: str, handler: Handler) -> None:
        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            return await self._through(0, cast(web.Request, request), handler)

        self._servers[host] = web.Server(handle, access_log=None, handler_cancellation=True)

    async def serve_app(self, host: str, app: web.Application) -> None:
        @web.middleware
        async def through(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._through(0, request, handler)

        app.middlewares.append(through)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        self._servers[host] = cast(web.Server, runner.server)

    def remove(self, host: str) -> None:
        self._servers.pop(host, None)
        self.disconnect(host)

    def disconnect(self, host: str) -> None:
        """Breaks its open connections, as a server and as a caller."""
        for end in [end for end in self._open if end.peer_name == host]:
            end.close()

    def connector(self, caller: str) -> aiohttp.BaseConnector:
        return _Connector(self, caller)

    def connect(self, caller: str, host: str, client: asyncio.Protocol) -> None:
        if host not in self._servers or self.down & {caller, host}:
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"nothing listens at {host}")
        near, far = _End(client, host, self._open), _End(self._servers[host](), caller, self._open)
        near.peer, far.peer = far, near
        # A server's tasks are not its caller's, so they go on when a test kills the caller's.
        contextvars.Context().run(far.protocol.connection_made, far)
        client.connection_made(near)

    async def _through(self, n: int, request: web.Request, last: Handler) -> web.StreamResponse:
        if n >= len(self.middlewares):
            return await last(request)
        return await self.middlewares[n](request, lambda _: self._through(n + 1, request, last))


class _Connector(aiohttp.BaseConnector):
    def __init__(self, network: Network, caller: str) -> None:
        super().__init__(limit=0)
        self._network, self._caller = network, caller

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any, **__: Any) -> Any:
        protocol = ResponseHandler(asyncio.get_running_loop())
        try:
            self._network.connect(self._caller, req.url.host or "", protocol)
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from error
        return protocol


class _End(asyncio.Transport):
    """One end of a connection. What is written to it reaches the other in the loop's next turn."""

    peer: "_End"

    def __init__(self, protocol: asyncio.Protocol, peer_name: str, open_ends: "set[_End]") -> None:
        super().__init__({"peername": (peer_name, 0)})
        self.protocol, self.peer_name, self._open = protocol, peer_name, open_ends
        self._loop = asyncio.get_running_loop()
        open_ends.add(self)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self.is_closing():
            self._loop.call_soon(self.peer._receive, bytes(data))

    def _receive(self, data: bytes) -> None:
        if not self.is_closing():
            self.protocol.data_received(data)

    def is_closing(self) -> bool:
        return self not in self._open

    def close(self) -> None:
        if not self.is_closing():
            self._open.remove(self)
            self._loop.call_soon(self.protocol.connection_lost, None)
            self._loop.call_soon(self.peer.close)

    abort = close

    def pause_reading(self) -> None:
        """Memory is the buffer, so there is nothing to hold back."""

    resume_reading = pause_reading
