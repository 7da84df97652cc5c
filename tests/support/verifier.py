"""A verifier on the loopback interface, and a stand-in for its model."""

import asyncio
import threading
from contextlib import asynccontextmanager

import aiohttp

from rollcage.gpus.readings import Reading
from rollcage.verifier import server
from rollcage.verifier.encoding import Tokens
from rollcage.verifier.protocol import InputRefused


class Scripted:
    """A character is a token. The score is the next of `answers`, or else the text's length."""

    name, device, gpu_uuid, problem = "scripted", "none", "GPU-0", None
    batch_tokens, can_pad = 1000, True

    def __init__(self, *answers, fits=1000):
        self.answers, self.fits, self.labels = list(answers), fits, {0: "bad", 1: "good"}
        self.encoded, self.batches = 0, []
        self.gate = threading.Event()
        self.gate.set()

    def encode(self, asked):
        self.encoded += 1
        if "refuse" in asked.prompts():
            raise InputRefused("too long")
        return [Tokens(list(text.encode())) for text in asked.prompts()]

    def score(self, batch):
        self.batches.append(texts := [bytes(tokens.ids).decode() for tokens in batch])
        assert self.gate.wait(60)
        if len(batch) > self.fits or "crash" in texts:
            raise RuntimeError("CUDA out of memory")
        return [[7.0, self.answers.pop(0) if self.answers else len(text)] for text in texts]


class Caller:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.session = aiohttp.ClientSession()

    async def get(self, path):
        async with self.session.get(self.endpoint + path) as response:
            is_json = response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.text())

    async def post(self, **body):
        async with self.session.post(f"{self.endpoint}/classify", json=body) as response:
            assert (response.status == 503) == ("Retry-After" in response.headers)
            return response.status, await response.json()

    async def score(self, text=None, **options):
        """The score, or the status and message of a refusal."""
        status, body = await self.post(input=text, use_activation=False, **options)
        return body["data"][0]["probs"][-1] if status == 200 else (status, body["error"]["message"])

    async def until(self, path, holds):
        async with asyncio.timeout(60):
            while not holds(*(answer := await self.get(path))):
                pass
        return answer[1]

    async def until_queued(self, count):
        await self.until("/status", lambda _, body: body["queued"] == count)


@asynccontextmanager
async def serving(engine, gpus=Reading):
    async with server.listening(engine, gpus, "127.0.0.1", 0) as port:
        caller = Caller(port)
        async with caller.session:
            yield caller
