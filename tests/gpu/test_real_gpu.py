"""NVML and CUDA scoring on a real GPU. Without one these fail: a skip would look like a pass."""

import asyncio

import pytest

from benchmarks.verifier import sample_texts
from rollcage.demos.reward_model import MODEL
from rollcage.gpus.nvml import Nvml
from rollcage.gpus.sampler import Sampler
from rollcage.verifier.engine import Engine
from tests.support.verifier import serving

pytestmark = pytest.mark.gpu

# bfloat16 keeps under three digits, and this model's scores reach 11.
TOLERANCE = 0.3
TEXTS = sample_texts(64, max_words=200, seed=0)


@pytest.fixture(scope="module")
def engine():
    import torch

    if not torch.cuda.is_available():
        pytest.fail(f"torch {torch.__version__} finds no CUDA GPU", pytrace=False)
    return Engine(MODEL, allow_cpu=False)


@pytest.fixture(scope="module")
def in_float32(engine):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).float()
    return [model(**tokenizer(text, return_tensors="pt")).logits.item() for text in TEXTS]


def test_nvml_gives_plausible_numbers():
    reading = Nvml().read()
    if reading.gpu_problem:
        pytest.fail(reading.gpu_problem, pytrace=False)
    for gpu in reading.gpus:
        assert gpu.healthy and gpu.name and gpu.uuid.startswith("GPU-"), gpu
        assert 0 <= gpu.memory_used_bytes <= gpu.memory_total_bytes
        assert gpu.utilization_percent is None or 0 <= gpu.utilization_percent <= 100
        assert gpu.power_watts is None or 1 < gpu.power_watts < 3000
        assert gpu.temperature_celsius is None or 0 < gpu.temperature_celsius < 120


async def test_batches_in_bfloat16_agree_with_the_cpu(engine, in_float32):
    assert (engine.device, str(engine._model.dtype)) == ("cuda", "torch.bfloat16")
    assert engine.can_pad
    async with serving(engine) as pool:
        scores = await asyncio.gather(*map(pool.score, TEXTS))
    assert scores == pytest.approx(in_float32, abs=TOLERANCE)


async def test_the_server_finds_its_own_gpu_and_sees_it_work(engine):
    with Sampler(Nvml().read, period_seconds=0.1) as sampler:
        async with serving(engine, sampler.latest) as pool, asyncio.timeout(60):
            await pool.until("/status", lambda _, body: body["gpus"])
            while True:
                await pool.post(input=TEXTS)
                gpus = {gpu["uuid"]: gpu for gpu in (await pool.get("/status"))[1]["gpus"]}
                own = gpus[engine.gpu_uuid]
                if all(own.get(key) != 0 for key in ("utilizationPercent", "energyJoules")):
                    break
            assert (await pool.get("/health"))[0] == 200
            assert engine.gpu_uuid in (await pool.get("/metrics"))[1]


async def test_a_batch_that_really_runs_out_of_memory_is_split(engine, caplog):
    import torch

    text = "word " * 500
    async with serving(engine) as pool:
        alone = await pool.score(text)
        torch.cuda.empty_cache()
        # Room for one such text, and not for the 32 of a full batch.
        allowed = torch.cuda.memory_reserved() + (48 << 20)
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
        try:
            status, body = await pool.post(input=[text] * 64, use_activation=False)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert status == 200 and "OutOfMemoryError" in caplog.text
    assert [row["probs"][0] for row in body["data"]] == pytest.approx([alone] * 64, abs=TOLERANCE)
