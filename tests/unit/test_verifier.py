import math

import aiohttp
import pytest
from aiohttp.test_utils import TestServer as Server

from rollcage.verifier import client, server
from rollcage.verifier.engine import InputRefused


class Scripted:
    """Stands in for a model. The real one is tested on the cluster."""

    name, device = "scripted", "none"

    def __init__(self, *answers):
        self.answers = list(answers)

    def classify(self, text, activation):
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return [7.0, answer]


@pytest.mark.parametrize(
    ("answers", "verdict"),
    [
        ([-1.5], ("Completed", None, -1.5)),
        ([RuntimeError("CUDA error"), 2.0], ("Completed", None, 2)),
        ([math.nan], ("ScoringFailed", "InvalidScore", None)),
        ([InputRefused("too long")], ("PolicyFailed", "InvalidSubmission", None)),
    ],
)
async def test_what_a_model_does_becomes_a_verdict(answers, verdict):
    app, retries = server.application(Scripted(*answers)), []
    async with Server(app) as pool, aiohttp.ClientSession() as session:
        endpoint = str(pool.make_url("")).rstrip("/")
        ending = await client.score(session, endpoint, "text", 600, lambda: retries.append(1))
    assert (ending.outcome, ending.reason, ending.score) == verdict
    assert len(retries) == len(answers) - 1
