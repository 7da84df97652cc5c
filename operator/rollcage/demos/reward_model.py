"""Scripted answers, scored by a real model on a GPUVerifierPool."""

from rollcage.api.base import Json
from rollcage.api.names import API_VERSION

# A relevance ranker. It has a reward model's shape (one logit for a text), and fits on a CPU.
MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
POOL = "reward-model"
_ANSWERS = {
    "What does a kubelet do?": (
        "A kubelet runs the pods that are assigned to its node.",
        "Bananas are rich in potassium.",
    ),
    "How many legs has a spider?": ("A spider has eight legs.", "I would rather not say."),
    "Why is the sky blue?": (
        "The sky is blue because air scatters blue light more than red.",
        "The train leaves at noon.",
    ),
}


def text(question: str, rollout: int) -> str:
    return f"{question} [SEP] {_ANSWERS[question][rollout]}"


def pool(gpus: int) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": "GPUVerifierPool",
        "metadata": {"name": POOL},
        "spec": {"model": MODEL, "allowCpu": True, "resources": {"gpu": gpus}},
    }


def batch(run: str = "demo") -> Json:
    tasks = [
        {"id": question, "files": {f"/work/{n}": text(question, n) for n in range(len(answers))}}
        for question, answers in _ANSWERS.items()
    ]
    return {
        "apiVersion": API_VERSION,
        "kind": "RolloutBatch",
        "metadata": {"generateName": "reward-model-"},
        "spec": {
            "run": run,
            "rolloutsPerTask": 2,
            "tasks": tasks,
            "template": {
                "image": "localhost/rollcage-busybox:dev",
                "command": ["sh", "-c", 'cp "/work/$ROLLCAGE_ROLLOUT" /work/answer'],
                "reward": {"verifier": {"pool": POOL, "inputFile": "/work/answer"}},
            },
        },
    }
