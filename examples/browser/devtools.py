"""Just enough of Chromium's DevTools protocol to look at a page and click on it."""

import base64
import contextlib
import itertools

import aiohttp

PORT = 9222
SIZE = {"width": 640, "height": 480, "deviceScaleFactor": 1, "mobile": False}


class Page:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self._is_loading = False

    async def call(self, method, **params):
        await self._socket.send_json(
            {"id": (own := next(self._ids)), "method": method, "params": params}
        )
        while (message := await self._receive()).get("id") != own:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    async def open(self, url):
        self._is_loading = True
        if error := (await self.call("Page.navigate", url=url)).get("errorText"):
            raise RuntimeError(f"{url}: {error}")
        await self._settle()

    async def click(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            await self.call(
                "Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1
            )
        # By its answer, the page has said whether the click leads elsewhere.
        await self.call("Runtime.evaluate", expression="0")
        await self._settle()

    async def screenshot(self):
        """A PNG."""
        return base64.b64decode((await self.call("Page.captureScreenshot"))["data"])

    async def _settle(self):
        while self._is_loading:
            await self._receive()

    async def _receive(self):
        message = await self._socket.receive_json()
        if message.get("method") in ("Page.frameRequestedNavigation", "Page.loadEventFired"):
            self._is_loading = message["method"] != "Page.loadEventFired"
        return message


@contextlib.asynccontextmanager
async def new_page(box):
    """A tab in the sandbox's browser, reached through a forwarded port."""
    async with box.forward(PORT) as tunnel, aiohttp.ClientSession() as session:
        async with session.put(f"{tunnel.url}/json/new") as answer:
            address = (await answer.json())["webSocketDebuggerUrl"]
        async with session.ws_connect(address, max_msg_size=0) as socket:
            page = Page(socket)
            await page.call("Page.enable")
            await page.call("Emulation.setDeviceMetricsOverride", **SIZE)
            yield page
