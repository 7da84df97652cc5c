"""Serves an engine at POST /classify, one request at a time behind a bounded queue."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from rollcage.api.base import explain
from rollcage.verifier.engine import Engine, InputRefused

MAX_QUEUED_REQUESTS = 256
MAX_TEXTS = 64
# A text of 1 MiB grows sixfold if JSON escapes every character.
_MAX_REQUEST_BYTES = 8 << 20


class _Request(BaseModel):
    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)]
    use_activation: bool = True


def application(engine: Engine) -> web.Application:
    worker = ThreadPoolExecutor(max_workers=1)
    places = asyncio.Semaphore(MAX_QUEUED_REQUESTS)

    async def classify(request: web.Request) -> web.Response:
        if places.locked():
            return _refusal(503, "the queue is full", **{"Retry-After": "1"})
        async with places:
            try:
                asked = _Request.model_validate_json(await request.read())
                texts = [asked.input] if isinstance(asked.input, str) else asked.input
                rows = await asyncio.get_running_loop().run_in_executor(
                    worker, lambda: [engine.classify(text, asked.use_activation) for text in texts]
                )
            except ValidationError as error:
                return _refusal(400, explain(error))
            except InputRefused as error:
                return _refusal(400, str(error))
        data = [
            {"index": index, "probs": [x if math.isfinite(x) else None for x in row]}
            for index, row in enumerate(rows)
        ]
        return web.json_response({"model": engine.name, "data": data})

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"model": engine.name, "device": engine.device})

    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.add_routes([web.post("/classify", classify), web.get("/health", health)])
    return app


def serve(model: str, allow_cpu: bool, host: str, port: int) -> None:
    engine = Engine(model, allow_cpu)
    print(f"Serving {model} on {engine.device}", flush=True)
    web.run_app(application(engine), host=host, port=port, print=None, handler_cancellation=True)


def _refusal(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)
