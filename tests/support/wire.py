"""A TCP relay on loopback that can cut its connections."""

import asyncio
import contextlib
import random


class Wire:
    """With `mean_bytes`, each connection is cut at a random byte, in either direction."""

    def __init__(self, host, port, mean_bytes=None, seed=0):
        self._target, self._mean_bytes, self._dice = (host, port), mean_bytes, random.Random(seed)
        self.cuts, self.is_cut, self._ends = 0, False, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        """Every connection, and new ones too until `is_cut` is cleared."""
        self.is_cut = True
        while self._ends:
            self._ends.pop().transport.abort()

    async def _relay(self, reader, writer):
        left = self._dice.expovariate(1 / self._mean_bytes) if self._mean_bytes else float("inf")

        async def pump(source, sink):
            nonlocal left
            with contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    if len(data) > left:
                        sink.write(data[: int(left)])
                        self.cuts += 1
                        break
                    left -= len(data)
                    sink.write(data)
                    await sink.drain()
            writer.close()
            far_writer.close()

        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            self._ends += [writer, far_writer]
            if self.is_cut:
                self.cut()
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
