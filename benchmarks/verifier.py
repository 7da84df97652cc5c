"""Throughput of the verifier over HTTP, batched against one text at a time. Prints JSON."""

import argparse
import asyncio
import json
import os
import random
import statistics
import time

import aiohttp

from rollcage.api.base import Json
from rollcage.gpus.readings import Reading
from rollcage.verifier import server
from rollcage.verifier.engine import Engine
from rollcage.verifier.protocol import Request

_PROSE = (
    "the function returns a sorted list of numbers and raises an error when its input is empty "
    "so this answer passes every test but one because it reads the file twice"
)


def sample_texts(count: int, max_words: int, seed: int) -> list[str]:
    chance, words = random.Random(seed), _PROSE.split()
    return [" ".join(chance.choices(words, k=chance.randint(2, max_words))) for _ in range(count)]


async def measure(engine: Engine, texts: list[str], callers: int) -> tuple[float, list[float]]:
    """Requests a second, and the scores. Each caller sends its next text once it has an answer."""
    scores, work = [0.0] * len(texts), enumerate(texts)
    async with (
        server.listening(engine, Reading, "127.0.0.1", 0) as port,
        aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            connector=aiohttp.TCPConnector(limit=callers),
            raise_for_status=True,
        ) as session,
    ):

        async def call() -> None:
            for index, text in work:
                body = {"input": text, "use_activation": False}
                async with session.post("/classify", json=body) as response:
                    scores[index] = (await response.json())["data"][0]["probs"][-1]

        started = time.perf_counter()
        await asyncio.gather(*(call() for _ in range(callers)))
        return len(texts) / (time.perf_counter() - started), scores


async def compare(engine: Engine, texts: list[str], callers: int, repeats: int) -> Json:
    # A batch always takes its first text, so a limit of one token means one text a batch.
    limits = {"unbatched": 1, "batched": engine.batch_tokens}
    rates: dict[str, list[float]] = {mode: [] for mode in limits}
    scores = {}
    # The modes alternate, so that a change in the machine's load falls on both.
    for sent in [texts[: 2 * callers]] + [texts] * repeats:
        for mode, engine.batch_tokens in limits.items():
            rate, scores[mode] = await measure(engine, sent, callers)
            if sent is texts:  # The first round only warms up.
                rates[mode].append(round(rate, 1))
    medians = {mode: statistics.median(runs) for mode, runs in rates.items()}
    return {
        "requestsPerSecond": {m: {"median": medians[m], "runs": rates[m]} for m in limits},
        "speedup": round(medians["batched"] / medians["unbatched"], 2),
        "largestScoreDifference": max(abs(a - b) for a, b in zip(*scores.values(), strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    defaults = {"callers": 64, "requests": 1024, "max-words": 24, "repeats": 3, "seed": 1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    load = os.getloadavg()[0]
    engine = Engine(options.model, allow_cpu=True)
    texts = sample_texts(options.requests, options.max_words, options.seed)
    lengths = [len(engine.encode(Request(input=text))[0]) for text in texts]
    report = {
        "options": vars(options),
        "device": engine.device,
        "cores": os.cpu_count(),
        "loadBefore": round(load, 2),
        "tokens": {"min": min(lengths), "median": statistics.median(lengths), "max": max(lengths)},
        **asyncio.run(compare(engine, texts, options.callers, options.repeats)),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
