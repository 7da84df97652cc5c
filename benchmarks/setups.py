"""What a group saves by sharing its setup: the chart's defaults, gVisor and the Python image."""

import hashlib
import time

from benchmarks.bench import Samples, Stopwatch, clean_lab, cpu_seconds
from rollcage.kube.client import Kube
from tests.support.lab import PYTHON, sh

_GROUP, _SETUP_CPU_SECONDS = 8, 20
_SAMPLE_ROUNDS = 2_000_000
_BUILD = """python3 -c '
import hashlib, pathlib
key = hashlib.pbkdf2_hmac("sha256", b"", b"", {rounds})
pathlib.Path("/opt/built").mkdir()
for n in range(200):
    content = hashlib.shake_128(key + bytes([n])).digest(100_000)
    pathlib.Path("/opt/built", str(n)).write_bytes(content)
'"""


def _rounds() -> int:
    """A fixed amount of work, since gVisor's own count of CPU time is rough."""
    began = time.process_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", _SAMPLE_ROUNDS)
    return int(_SAMPLE_ROUNDS * _SETUP_CPU_SECONDS / (time.process_time() - began))


async def slow_setup(kube: Kube) -> Samples:
    """In the baseline, a comment names the seed, so that every sandbox runs it."""
    found: Samples = {}
    build = _BUILD.format(rounds=_rounds())
    for name, setup in (("setup", build), ("own_setups", f"{build} # $ROLLCAGE_SEED")):
        async with clean_lab(kube, "gvisor") as lab:
            template = lab.sandbox(
                "cp /opt/built/7 /tmp/answer",
                "cmp /opt/built/7 /tmp/answer",
                image=PYTHON,
                setup=sh(setup),
                reward={"fresh": {"carry": ["/tmp/answer"]}},
            )
            before, clock = cpu_seconds(), Stopwatch()
            batch = await lab.batch(template, rolloutsPerTask=_GROUP)
            status = await lab.verdict(batch)
            found |= {f"{name}_cpu_s": cpu_seconds() - before, f"{name}_s": clock.seconds}
            assert (status["trainable"], status["meanReward"]) == (_GROUP, 1), status
    return found
