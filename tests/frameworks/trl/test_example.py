import sys

import torch
from transformers import AutoModelForCausalLM

from rollcage.kube import kinds
from tests.support.lab import command

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


async def test_rewards_from_sandboxes_change_the_weights(lab, tmp_path):
    example = (sys.executable, "examples/grpo/train.py", "-n", lab.namespace)
    done = await command(*example, "--run", "my run", "--save", tmp_path)
    print(done.stdout)
    batches = await lab.list(kinds.BATCH)
    assert sorted((b["spec"]["run"], b["spec"]["step"]) for b in batches) == [
        ("my run", step) for step in range(3)
    ]
    rows = [row for batch in batches for row in await lab.rows(batch)]
    assert [row["outcome"] for row in rows] == ["Completed"] * 24
    assert len({row["reward"] for row in rows}) > 1
    (rerun,) = [row for row in rows if row["restarts"]]
    assert rerun["attempts"][0]["reason"] == "Preempted"

    before, after = (
        AutoModelForCausalLM.from_pretrained(name, dtype="float32") for name in (MODEL, tmp_path)
    )
    pairs = zip(before.parameters(), after.parameters(), strict=True)
    assert not any(torch.equal(a, b) for a, b in pairs)
    assert "my run" in done.stdout.partition("weights changed")[2], "the report comes last"
