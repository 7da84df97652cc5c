"""Teaches a small model to write Python functions, with GRPO and rewards earned in sandboxes."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from datasets import Dataset
from preempt import preempt
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rollcage import Client, Sandbox
from rollcage.integrations.trl import SandboxReward

HERE = Path(__file__).parent
PROMPTS_PER_STEP, ROLLOUTS, SEED = 2, 4, 1


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default=time.strftime("grpo-%Y%m%d-%H%M%S"))
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--image", default="localhost/rollcage-python:dev", help="any with python")
    parser.add_argument("--no-preemption", action="store_true", help="needs only the trainer role")
    parser.add_argument("--save", metavar="FOLDER", help="where to keep the trained model")
    parser.add_argument("-n", "--namespace")
    return parser.parse_args()


def read_tasks(tokenizer):
    rows = []
    for task in map(json.loads, (HERE / "tasks.jsonl").read_text().splitlines()):
        question = f"Write a Python function {task['signature']} that returns {task['returns']}."
        # The reply is begun for the model, so its few tokens go to the function's body.
        start = f"def {task['signature']}:\n    return"
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
        )
        rows.append(task | {"prompt": f"{chat}```python\n{start}", "start": start})
    return Dataset.from_list(rows)


def task_of(row):
    """The tests are absent from the sandbox until the policy has ended."""
    files = {"tests.json": json.dumps(row["tests"])}
    return {"files": {"start.py": row["start"]}, "reward": {"files": files}}


def policy(box: Sandbox, completion: str):
    body = re.split(r"```|\n(?=\S)", completion)[0]
    box.write_file("solution.py", box.read_file("start.py").decode() + body)
    box.exec("python solution.py", timeout=20)


class Progress(TrainerCallback):
    def __init__(self, run, reward):
        self.run, self.reward = run, reward

    def on_step_end(self, args, state, control, **_):
        step, results = state.global_step - 1, self.reward.results
        self.run.log(step=step, updates=1)
        rewards = [f"{r.reward:.2f}" if r.trainable else "masked" for r in results]
        preemptions = sum(r.preemptions for r in results)
        print(f"step {step}: rewards {' '.join(rewards)}; preemptions {preemptions}", flush=True)


def train(client: Client, model, arguments, folder):
    to_preempt = not arguments.no_preemption

    def unlucky_policy(box, completion):
        nonlocal to_preempt
        if to_preempt and box.rollout == 0 and box.task == "double":
            to_preempt = False
            preempt(box, arguments.namespace)  # raises SandboxLost, and the rollout runs again
        policy(box, completion)

    reward = SandboxReward(
        client,
        unlucky_policy,
        task=task_of,
        run=arguments.run,
        seed=SEED,
        image=arguments.image,
        budget_seconds=120,
        ttl_seconds_after_finished=3600,
        reward={
            "files": {"grade.py": (HERE / "grade.py").read_text()},
            "command": "python grade.py",
            "timeout_seconds": 300,  # on a busy machine, a time-out would be a false zero
        },
    )
    config = GRPOConfig(
        output_dir=folder,
        max_steps=arguments.steps,
        num_generations=ROLLOUTS,
        per_device_train_batch_size=PROMPTS_PER_STEP * ROLLOUTS,
        max_completion_length=12,
        learning_rate=1e-5,
        # With no KL term and no weight decay, only the rewards can move a weight.
        beta=0,
        weight_decay=0,
        seed=SEED,
        shuffle_dataset=False,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    run = client.run(arguments.run)
    run.describe(seed=SEED, versions={name: version(name) for name in ("torch", "trl")})
    tasks = read_tasks(AutoTokenizer.from_pretrained(arguments.model))
    trainer = GRPOTrainer(model, reward, config, tasks, callbacks=[Progress(run, reward)])
    trainer.train()
    if arguments.save:
        trainer.save_model(arguments.save)


def main():
    arguments = read_arguments()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype="float32")
    before = [weights.detach().clone() for weights in model.parameters()]
    with Client(arguments.namespace) as client, tempfile.TemporaryDirectory() as folder:
        train(client, model, arguments, folder)
    changed = sum(int((a != b).sum()) for a, b in zip(before, model.parameters(), strict=True))
    print(f"{changed:,} of {model.num_parameters():,} weights changed", flush=True)
    namespace = ["--namespace", arguments.namespace] if arguments.namespace else []
    report = [sys.executable, "-m", "rollcage", "report", *namespace, "--", arguments.run]
    return subprocess.run(report, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
