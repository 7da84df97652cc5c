"""The server and its queue, around a scripted model."""

import asyncio
import io
import math
import os
import sys
from contextlib import asynccontextmanager
from subprocess import PIPE
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcage.api.sandbox.reward import InputFormat
from rollcage.local import layout
from rollcage.verifier import batching, client, server
from rollcage.verifier.protocol import InputRefused
from tests.support.verifier import Caller, Scripted, serving


def as_request(text):
    return io.BytesIO(client.request_for(text.encode(), InputFormat.TEXT))


@asynccontextmanager
async def behind_a_busy_model(engine, texts):
    """Yields a task for each text, all queued while the model is held on another."""
    engine.gate.clear()
    async with serving(engine) as pool:
        first = asyncio.create_task(pool.score("first"))
        await pool.until("/status", lambda *_: engine.batches)
        calls = [asyncio.create_task(pool.score(text)) for text in texts]
        await pool.until("/status", lambda *_: engine.encoded == 1 + len(texts))
        await pool.score("refuse")  # The tokenizer keeps order, so the rest have left it.
        try:
            yield pool, calls
        finally:
            engine.gate.set()
            await asyncio.wait([first, *calls])


@pytest.mark.parametrize(
    ("text", "answer", "verdict"),
    [
        ("text", -1.5, ("Completed", None, -1.5)),
        ("text", math.nan, ("ScoringFailed", "InvalidScore", None)),
        ("refuse", 1, ("PolicyFailed", "InvalidSubmission", None)),
    ],
)
async def test_what_a_model_does_becomes_a_verdict(text, answer, verdict):
    async with serving(Scripted(answer)) as pool:
        ending = await client.score(pool.session, pool.endpoint, as_request(text), 600, pytest.fail)
    assert (ending.outcome, ending.reason, ending.score) == verdict


async def test_a_pool_that_refuses_everything_is_not_the_policys_fault():
    engine = Scripted()
    engine.encode = Mock(side_effect=InputRefused("no chat template"))
    async with serving(engine) as pool:
        ending = await client.score(pool.session, pool.endpoint, as_request("a"), 600, pytest.fail)
    assert (ending.outcome, ending.message) == (
        "ScoringFailed",
        "it answered 400: no chat template",
    )


async def test_a_failure_of_the_model_costs_a_retry():
    engine = Scripted(2.0, fits=0)
    async with serving(engine) as pool:
        ending = await client.score(
            pool.session, pool.endpoint, as_request("text"), 600, lambda: setattr(engine, "fits", 1)
        )
    assert (ending.score, len(engine.batches)) == (2, 2)


async def test_a_request_of_many_pieces_arrives_whole_on_each_try():
    engine, text = Scripted(2.0, fits=0), "é" * 200_000 + "end"
    engine.encode = Mock(wraps=engine.encode)
    async with serving(engine) as pool:
        ending = await client.score(
            pool.session, pool.endpoint, as_request(text), 600, lambda: setattr(engine, "fits", 1)
        )
    assert ending.score == 2
    assert [text in str(call) for call in engine.encode.call_args_list] == [True, True]


async def test_the_answer_has_the_shape_of_vllm():
    async with serving(Scripted(7 + math.log(3), -1000)) as pool:
        _, body = await pool.post(input=["ab", "cd"], model="any", priority=0, request_id="r")
    assert body.pop("created") > 0
    assert body == {
        "id": "classify-r",
        "object": "list",
        "model": "scripted",
        "data": [
            {"index": 0, "label": "good", "probs": pytest.approx([0.25, 0.75]), "num_classes": 2},
            {"index": 1, "label": "bad", "probs": [1, 0], "num_classes": 2},
        ],
        "usage": {"prompt_tokens": 4, "total_tokens": 4, "completion_tokens": 0},
    }


@pytest.mark.parametrize("logit", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("activation", [True, False])
async def test_what_is_not_finite_is_never_a_number(logit, activation):
    async with serving(Scripted(logit)) as pool:
        _, body = await pool.post(input="a", use_activation=activation)
    assert (body["data"][0]["probs"][-1], body["data"][0]["label"]) == (None, None)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, 400),
        ({"input": []}, 400),
        ({"input": ["a"] * 65}, 400),
        ({"input": ["a", 1]}, 400),
        ({"input": "\ud800"}, 400),
        ({"input": "a", "truncate_prompt_tokens": 0}, 400),
        ({"input": "a", "messages": [{"role": "user", "content": "a"}]}, 400),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400),
        ({"input": "a" * 2000}, 413),
    ],
)
async def test_a_malformed_request_is_refused(monkeypatch, body, code):
    monkeypatch.setattr(server, "_MAX_REQUEST_BYTES", 1000)
    async with serving(Scripted()) as pool:
        status, answer = await pool.post(**body)
    assert status == answer["error"]["code"] == code


@given(st.lists(st.integers(1, 300), min_size=1), st.integers(1, 2000), st.sampled_from([0, 0.2]))
def test_a_batch_holds_the_oldest_text_and_keeps_its_bounds(lengths, max_tokens, max_padding):
    chosen = batching.choose(lengths, max_tokens, max_padding)
    size = max(lengths[index] for index in chosen) * len(chosen)
    assert 0 in chosen and len(set(chosen)) == len(chosen)
    assert size <= max_tokens or chosen == [0]
    assert size - sum(lengths[index] for index in chosen) <= max_padding * size


async def test_waiting_texts_are_batched_by_length():
    engine, lengths = Scripted(), [10, 100, 11, 99, 9, 101]
    async with behind_a_busy_model(engine, ["x" * n for n in lengths]) as (pool, calls):
        engine.gate.set()
        assert await asyncio.gather(*calls) == lengths
        assert (await pool.get("/status"))[1] == {"queued": 0, "served": 7, "gpus": []}
        _, metrics = await pool.get("/metrics")
    assert sorted(sorted(map(len, b)) for b in engine.batches) == [[5], [9, 10, 11], [99, 100, 101]]
    for line in ("batch_size_count 3", 'requests_total{code="200"} 7', "queue_depth 0"):
        assert f"rollcage_verifier_{line}.0\n" in metrics


async def test_a_failed_batch_is_split_and_a_bad_text_fails_alone():
    engine, texts = Scripted(fits=2), ["crash", "refuse", *["sound"] * 6]
    async with behind_a_busy_model(engine, texts) as (_, calls):
        pass
    refusals = [(500, "RuntimeError: CUDA out of memory"), (400, "too long")]
    assert [call.result() for call in calls] == [*refusals, *[5] * 6]
    assert len(engine.batches[1]) == 7


async def test_a_caller_that_left_is_never_scored():
    engine = Scripted()
    async with behind_a_busy_model(engine, ["left", "stay"]) as (pool, calls):
        calls[0].cancel()
        await pool.until_queued(2)
    assert engine.batches == [["first"], ["stay"]]


async def test_a_full_queue_says_to_come_back(monkeypatch):
    monkeypatch.setattr(server, "MAX_QUEUED_REQUESTS", 2)
    engine = Scripted()
    async with behind_a_busy_model(engine, ["second"]) as (pool, calls):
        assert await pool.score("third") == (503, "the queue is full")
        assert await pool.get("/health") == (200, {"model": "scripted", "device": "none"})
        engine.gate.set()
        assert (await calls[0], await pool.score("third")) == (6, 5)


HELD_UNTIL_A_LINE = """
import asyncio, sys, threading
from rollcage.verifier import server
from tests.support.verifier import Scripted
engine = Scripted()
engine.gate.clear()
threading.Thread(target=lambda: (sys.stdin.readline(), engine.gate.set())).start()
asyncio.run(server.run(engine, "127.0.0.1", 0))
"""


async def test_on_sigterm_the_queue_is_finished_first():
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HELD_UNTIL_A_LINE, stdin=PIPE, stdout=PIPE, cwd=layout.checkout()
    )
    try:
        pool = Caller(int((await process.stdout.readline()).split()[-1]))
        async with pool.session:
            calls = asyncio.gather(*(pool.score("x" * n) for n in (1, 10, 100)))
            await pool.until_queued(3)
            process.terminate()
            await pool.until("/health", lambda status, _: status == 503)
            assert await pool.score("late") == (503, "the replica is shutting down")
            process.stdin.write(b"\n")
            assert await calls == [1, 10, 100]
        assert await process.wait() == os.EX_OK
    finally:
        if process.returncode is None:
            process.kill()


@pytest.mark.parametrize(("stalls", "status"), [(False, 200), (True, 408)])
async def test_a_slow_body_is_read_and_a_stalled_one_is_not(monkeypatch, stalls, status):
    async def trickle():
        for byte in b'{"input": "slowly"}':
            yield bytes([byte])
            await (asyncio.Future() if stalls else asyncio.sleep(0.03))

    monkeypatch.setattr(server, "_UPLOAD_SECONDS", 0.4)
    async with serving(Scripted()) as caller:
        response = await caller.session.post(f"{caller.endpoint}/classify", data=trickle())
        response.close()
        assert response.status == status
