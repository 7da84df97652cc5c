"""`make bench`: each figure beside its baseline, on the local cluster. Exits 1 if one is missed."""

import argparse
import asyncio
import json
import os
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks import baselines, defaults, preemption, real, setups, simulated, stragglers, targets
from benchmarks.bench import counting_writes
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from tests.support import operator

# Baseline and product take turns, so that a drift of the machine reaches both.
REPEATED = {
    "starts": [defaults.plain_job, defaults.cold_start, defaults.held_step],
    "runc": [real.plain_job, real.same_job, real.held_batch],
    "pool": [real.pool_claims],
}
HEADLINE = ["starts", "prefetch", "fresh"]
ONCE = {
    "prefetch": [defaults.prefetching],
    "fresh": [defaults.fresh_grading],
    "setup": [setups.slow_setup],
    "independent": [partial(stragglers.spares, tail=stragglers.INDEPENDENT)],
    "by-task": [partial(stragglers.spares, tail=stragglers.BY_TASK)],
    "preemption": [preemption.step_under_preemption],
    "512": [real.at_once],
    "submissions": [simulated.waiting_submissions],
    "1000": [partial(simulated.episodes, count=1000)],
    "10000": [partial(simulated.episodes, count=10_000)],
    "14000": [partial(simulated.window, count=count) for count in (1000, 14_000)],
    "100000": [partial(simulated.window, count=count) for count in (1000, 100_000)],
}


async def measure(parts: list[str], runs: int, max_starting: int, folder: Path) -> bool:
    samples: dict[str, list[float]] = defaultdict(list)
    turns = [REPEATED[part] for _ in range(runs) for part in parts if part in REPEATED]
    turns += [ONCE[part] for part in parts if part in ONCE]
    folder.mkdir(parents=True, exist_ok=True)
    async with (
        Kube(await Credentials.load()) as kube,
        operator.upgraded(kube, {"sandbox": {"maxStarting": max_starting}}),
        counting_writes(),
        baselines.claim_resource(),
    ):
        for work in (work for turn in turns for work in turn):
            found = await work(kube)
            print(json.dumps({name: round(value, 3) for name, value in found.items()}), flush=True)
            for name, value in found.items():
                samples[name].append(round(value, 4))
            rows = targets.rows(samples)
            report = {"version": 1, "cores": os.cpu_count(), "rows": rows, "samples": samples}
            (folder / "bench.json").write_text(json.dumps(report, indent=1) + "\n")
            (folder / "bench.svg").write_text(targets.chart(rows))
    print(targets.table(rows))
    return all(row["met"] for row in rows)


if __name__ == "__main__":
    everything = [*REPEATED, *ONCE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=HEADLINE)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument(
        "--max-starting", type=int, default=0, help="the chart's sandbox.maxStarting"
    )
    parser.add_argument("--out", type=Path, default=Path("build"))
    options = parser.parse_args()
    met = asyncio.run(measure(options.only, options.runs, options.max_starting, options.out))
    sys.exit(not met)
