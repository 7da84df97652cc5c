"""Asks a pool for a score, for as long as the pool may take to come up or come back."""

import asyncio
import io
import json
import math
from collections.abc import Callable
from typing import IO

import aiohttp

from rollcage.agent_client.link import chunks_of
from rollcage.api.sandbox.reward import InputFormat
from rollcage.api.verdicts import Outcome, Reason
from rollcage.rules.endings import Ending, policy_failed, scoring_failed

MAX_INPUT_BYTES = 1 << 20
_MAX_RETRY_SECONDS = 3


def request_for(content: bytes, form: InputFormat) -> bytes:
    """Raises ValueError if the file is not what the format says."""
    text = content.decode()
    try:
        field = {"messages": json.loads(text)} if form is InputFormat.MESSAGES else {"input": text}
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(field.get("messages", []), list):
        raise ValueError("not a list of messages")
    return json.dumps(field | {"use_activation": False}).encode()


async def score(
    session: aiohttp.ClientSession,
    endpoint: str,
    request: IO[bytes],
    seconds: float,
    on_retry: Callable[[], None],
) -> Ending:
    problem, delay = "no answer", 0.2
    try:
        async with asyncio.timeout(seconds):
            while True:
                try:
                    status, body = await post(session, endpoint, request)
                    if status == 200:
                        return _ending(body)
                    if status in (400, 413):
                        message = f"the verifier refused the input: {read_refusal(body)}"
                        # vLLM and others also say 400 of what is wrong with the pool itself.
                        status, body = await post(session, endpoint, _faultless_like(request))
                        if status == 200:
                            return policy_failed(Reason.INVALID_SUBMISSION, message)
                    problem = f"it answered {status}: {read_refusal(body)}"
                    if status in (400, 422):  # it cannot do what the spec asks, whatever the input
                        return scoring_failed(Reason.VERIFIER_UNAVAILABLE, problem)
                except aiohttp.ClientError as error:
                    problem = str(error) or type(error).__name__
                on_retry()
                await asyncio.sleep(delay)
                delay = min(delay * 2, _MAX_RETRY_SECONDS)
    except TimeoutError:
        message = f"no score from {endpoint} in {seconds:.0f} s: {problem}"
        return scoring_failed(Reason.VERIFIER_UNAVAILABLE, message)


def _faultless_like(request: IO[bytes]) -> IO[bytes]:
    request.seek(0)
    if "messages" not in json.load(request):
        return io.BytesIO(request_for(b"Hello.", InputFormat.TEXT))
    chat = [{"role": role, "content": "Hello."} for role in ("user", "assistant")]
    return io.BytesIO(request_for(json.dumps(chat).encode(), InputFormat.MESSAGES))


async def post(
    session: aiohttp.ClientSession, endpoint: str, request: IO[bytes]
) -> tuple[int, bytes]:
    """In pieces, since a whole step's requests can wait for one busy model."""
    length = str(request.seek(0, io.SEEK_END))
    async with session.post(
        f"{endpoint}/classify",
        data=chunks_of(request),
        # A Service balances connections, not requests.
        headers={
            "Connection": "close",
            "Content-Type": "application/json",
            "Content-Length": length,
        },
        # A replica whose node has died never closes its end.
        timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=120),
        allow_redirects=False,
    ) as response:
        return response.status, await response.read()


def read_scores(body: bytes) -> list[float] | None:
    """None unless the answer has scores, and each is a finite number."""
    try:
        scores = [float(row["probs"][-1]) for row in json.loads(body)["data"]]
    except (ValueError, LookupError, TypeError):
        return None
    return scores if scores and all(map(math.isfinite, scores)) else None


def _ending(body: bytes) -> Ending:
    if scores := read_scores(body):
        return Ending(Outcome.COMPLETED, score=scores[0])
    return scoring_failed(Reason.INVALID_SCORE, "the verifier's score is not a finite number")


def read_refusal(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace")
