"""Mistakes that both the API server and `rollcage run` must refuse, naming the field."""

from rollcage.kube import kinds
from tests.support.lab import BUSYBOX, manifest


def batch_with(template=None, **spec):
    template = {"image": BUSYBOX, "command": ["true"], "runtimeClassName": "runc"} | (
        template or {}
    )
    template = {field: value for field, value in template.items() if value is not None}
    return manifest(kinds.BATCH, "step", spec={"tasks": [{"id": "a"}], "template": template} | spec)


def template(**fields):
    return {"template": fields}


VERIFIER = {"pool": "p", "inputFile": "/a"}
BAD_BATCHES = {
    "no tasks": ({"tasks": []}, "tasks"),
    "duplicate ids": ({"tasks": [{"id": "a"}, {"id": "a"}]}, "tasks"),
    "a numeric id": ({"tasks": [{"id": 1}]}, "tasks[0].id"),
    "no rollouts": ({"rolloutsPerTask": 0}, "rolloutsPerTask"),
    "too many episodes": (
        {"rolloutsPerTask": 4096, "tasks": [{"id": str(n)} for n in range(25)]},
        "rolloutsPerTask",
    ),
    "a budget of 0": (template(budgetSeconds=0), "template.budgetSeconds"),
    "a budget with a unit": (template(budgetSeconds="10m"), "template.budgetSeconds"),
    "a bad quantity": (template(resources={"memory": "512MB"}), "resources.memory"),
    "millibytes": (template(resources={"memory": "512m"}), "resources.memory"),
    "a forgotten unit": (template(resources={"memory": 512}), "resources.memory"),
    "no memory limit": (template(resources={"memory": 0}), "resources.memory"),
    "a bad number of cores": (template(resources={"cpu": "lots"}), "resources.cpu"),
    "negative cores": (template(resources={"cpu": -1}), "resources.cpu"),
    "an unknown field": (template(budget=5), "template.budget"),
    "snake case": (template(budget_seconds=5), "template.budget_seconds"),
    "no image": (template(image=None), "image"),
    "a range from high to low": (
        template(reward={"command": ["true"], "range": [1, 0.5]}),
        "reward.range",
    ),
    "named tests for a verifier": (
        template(reward={"verifier": VERIFIER, "mustPass": ["a"]}),
        "mustPass",
    ),
    "a command as one string": (template(command="sh run.sh"), "template.command"),
    "an unknown choice": (template(onBudgetExceeded="Ignore"), "onBudgetExceeded"),
    "a reward with no scorer": (template(reward={"files": {"a": "b"}}), "reward"),
    "a reward with two": (template(reward={"command": ["true"], "verifier": VERIFIER}), "reward"),
    "egress to nowhere": (template(network={"egress": [{"ports": [80]}]}), "egress[0]"),
}
