"""Scores waiting texts together. Nothing waits for a batch to fill: load alone makes them grow."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollcage.errors import RollcageError
from rollcage.verifier.encoding import Tokens
from rollcage.verifier.engine import Engine

MAX_BATCH_TEXTS = 256
# The share of a batch's tokens that may be padding. Less wastes less, but makes batches smaller.
MAX_PADDING = 0.2

_log = logging.getLogger(__name__)


class ModelFailed(RollcageError):
    """The model raised on this text, even alone."""


@dataclass(frozen=True)
class _Job:
    tokens: Tokens
    logits: asyncio.Future[list[float]]


def choose(lengths: Sequence[int], max_tokens: int, max_padding: float) -> list[int]:
    """Indexes of the next batch: the oldest, so that none starves, and those nearest in length."""
    nearest = sorted(range(1, len(lengths)), key=lambda index: abs(lengths[index] - lengths[0]))
    chosen, width, real = [0], lengths[0], lengths[0]
    for index in nearest:
        if len(chosen) == MAX_BATCH_TEXTS:
            break
        length = lengths[index]
        size = max(width, length) * (len(chosen) + 1)
        if size <= max_tokens and size - real - length <= max_padding * size:
            chosen.append(index)
            width, real = max(width, length), real + length
    return chosen


class Batcher:
    def __init__(self, engine: Engine, on_batch: Callable[[Sequence[Tokens]], None]) -> None:
        self._engine, self._on_batch = engine, on_batch
        self._waiting: list[_Job] = []
        self._has_work = asyncio.Event()

    async def score(self, texts: Sequence[Tokens]) -> list[list[float]]:
        jobs = [_Job(text, asyncio.get_running_loop().create_future()) for text in texts]
        self._waiting += jobs
        self._has_work.set()
        try:
            return await asyncio.gather(*(job.logits for job in jobs))
        finally:
            # If one text failed or the caller left, the rest are not worth scoring.
            for job in jobs:
                job.logits.cancel()

    async def run(self) -> None:
        padding = MAX_PADDING if self._engine.can_pad else 0
        while await self._has_work.wait():
            self._waiting = _wanted(self._waiting)
            if not self._waiting:
                self._has_work.clear()
                continue
            lengths = [len(job.tokens) for job in self._waiting]
            chosen = choose(lengths, self._engine.batch_tokens, padding)
            await self._score([self._waiting[index] for index in chosen])

    async def _score(self, jobs: list[_Job]) -> None:
        if not (jobs := _wanted(jobs)):
            return
        texts = [job.tokens for job in jobs]
        outcome = await asyncio.to_thread(self._attempt, texts)
        if not isinstance(outcome, str):
            self._on_batch(texts)
            for job, logits in zip(jobs, outcome, strict=True):
                if not job.logits.done():
                    job.logits.set_result(logits)
        elif len(jobs) > 1:
            # Halving both fits the memory and corners a text that the model cannot take.
            await self._score(jobs[: len(jobs) // 2])
            await self._score(jobs[len(jobs) // 2 :])
        elif not jobs[0].logits.done():
            jobs[0].logits.set_exception(ModelFailed(outcome))

    def _attempt(self, texts: list[Tokens]) -> list[list[float]] | str:
        """A failure comes back as text: its traceback would keep the batch's tensors allocated."""
        try:
            return self._engine.score(texts)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        _log.warning("A batch of %d failed: %s", len(texts), cause)
        return cause


def _wanted(jobs: list[_Job]) -> list[_Job]:
    return [job for job in jobs if not job.logits.done()]
