"""Episodes scored on a GPUVerifierPool, with a real model on the CPU."""

import pytest

from rollcage.demos import reward_model
from rollcage.kube import kinds
from rollcage.local import layout
from rollcage.rules.views import condition
from tests.support import faults
from tests.support.lab import POD_SECURITY, manifest, told

TOLERANCE = 1e-4


@pytest.fixture(scope="module", autouse=True)
def is_loaded(verifier_image):
    if verifier_image:
        verifier_image.result()


@pytest.fixture(scope="module")
def score_directly():
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    options = {"cache_dir": layout.MODELS / "hub", "local_files_only": True}
    tokenizer = AutoTokenizer.from_pretrained(reward_model.MODEL, **options)
    model = AutoModelForSequenceClassification.from_pretrained(reward_model.MODEL, **options)

    def score(text):
        with torch.no_grad():
            return model(**tokenizer(text, return_tensors="pt")).logits[0, 0].item()

    return score


async def add_pool(lab, pool, reason):
    # On development clusters, downloaded models are on a host path.
    await lab.kubectl("label", "namespace", lab.namespace, f"{POD_SECURITY}-")

    def has_settled(current):
        return condition(current, "Ready").get("reason", "Starting") != "Starting"

    pool = await lab.when(await lab.create(pool), has_settled, "settled")
    assert condition(pool, "Ready")["reason"] == reason, pool["status"]
    return pool


@pytest.fixture(scope="module")
async def served(shared_lab, default_runtime):
    # Only the local cluster advertises GPUs.
    await add_pool(shared_lab, reward_model.pool(gpus=int(default_runtime == "gvisor")), "Serving")
    return shared_lab


def scored_by(pool=reward_model.POOL, **verifier):
    return {"reward": {"verifier": {"pool": pool, "inputFile": "/work/answer", **verifier}}}


async def test_scores_match_transformers(served, score_directly):
    rows = await served.rows(await served.create(reward_model.batch()))
    expected = [score_directly(reward_model.text(row["task"], row["rollout"])) for row in rows]
    assert len(set(expected)) == 6
    assert [row["reward"] for row in rows] == pytest.approx(expected, abs=TOLERANCE)
    await served.kubectl("wait", "--for=condition=Ready", "vpool", reward_model.POOL)


async def test_bad_submissions_are_the_fault_of_the_policy(served):
    scripts = {
        "true": "no such file",
        "mkfifo answer": "not a regular file",
        "ln -s /proc/self/mem answer": "/work/answer",
        r"printf '\377' >answer": "utf-8",
        "head -c 2000000 /dev/zero >answer": "larger than",
        "yes word | head -n 600 >answer": "602 tokens",
    }
    episodes = {cause: await served.episode(s, **scored_by()) for s, cause in scripts.items()}
    for cause, episode in episodes.items():
        status = await served.verdict(episode)
        assert told(status) == ("PolicyFailed", "InvalidSubmission", 0, 0)
        assert cause in status["message"]


async def test_a_pool_that_stays_away_gives_no_reward(lab):
    status = await lab.verdict(
        await lab.episode("echo a >answer", **scored_by("no", waitSeconds=2))
    )
    assert told(status) == ("ScoringFailed", "VerifierUnavailable", None, 0)
    assert "the pool no does not exist" in status["message"]


async def test_scoring_outlives_the_sandbox_and_waits_for_the_pool(lab, score_directly):
    episode = await lab.episode("printf hello >answer", **scored_by())
    pod = await lab.pod_in(episode, "Scoring")
    await lab.waiting_for(episode, "VerifierUnavailable")
    await faults.evict(lab.kube, pod)
    await add_pool(lab, reward_model.pool(gpus=0), "Serving")
    status = await lab.verdict(episode)
    assert status["reward"] == pytest.approx(score_directly("hello"), abs=TOLERANCE)
    assert (status["outcome"], status["preemptions"], status["restarts"]) == ("Completed", 1, 0)


@pytest.mark.local
async def test_a_pool_never_falls_back_to_the_cpu_unasked(lab):
    strict = manifest(kinds.POOL, "strict", spec={"model": reward_model.MODEL})
    pool = await add_pool(lab, strict, "LoadFailed")
    assert "No GPU answers" in condition(pool, "Ready")["message"]
    await lab.kube.delete(pool)
    await lab.until_no(kinds.DEPLOYMENT, kinds.SERVICE, kinds.POD)
