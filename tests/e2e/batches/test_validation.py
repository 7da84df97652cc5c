"""What `kubectl apply` refuses."""

import pytest

from rollcage.kube import kinds
from tests.support.bad_specs import BAD_BATCHES, batch_with
from tests.support.lab import manifest


@pytest.mark.parametrize("case", BAD_BATCHES)
async def test_a_bad_batch_is_refused_with_the_name_of_the_field(shared_lab, case):
    spec, field = BAD_BATCHES[case]
    refusal = await shared_lab.apply(batch_with(**spec), check=False)
    assert refusal.returncode != 0
    assert field in refusal.stderr


async def test_only_parallelism_and_the_ttl_can_change(lab):
    tasks = [{"id": "a"}, {"id": "b"}]
    await lab.apply(batch_with(tasks=tasks))
    await lab.apply(batch_with(tasks=tasks, parallelism=1, ttlSecondsAfterFinished=600))
    for field, spec in [
        ("spec.tasks", {"tasks": tasks[::-1]}),
        ("spec.tasks", {"tasks": [*tasks, {"id": "c"}]}),
        ("spec.tasks", {"tasks": [{"id": "a", "files": {"f": "x"}}, {"id": "b"}]}),
        ("spec.template", {"tasks": tasks, "template": {"resources": {"cpu": 0.5}}}),
        ("spec.rolloutsPerTask", {"tasks": tasks, "rolloutsPerTask": 2}),
        ("spec.run", {"tasks": tasks, "run": "late"}),
        ("cannot be held again", {"tasks": tasks, "hold": True}),
    ]:
        assert field in (await lab.apply(batch_with(**spec), check=False)).stderr


@pytest.mark.parametrize(
    ("kind", "name", "spec", "cause"),
    [
        (kinds.EPISODE, "a", {"command": ["true"]}, "spec.image"),
        (kinds.EPISODE, "a" * 64, {"image": "i", "command": ["true"]}, "metadata.name"),
        (kinds.POOL, "a", {}, "spec.model"),
        (kinds.POOL, "a", {"model": "m", "resources": {"gpu": 0}}, "allowCpu"),
        (kinds.POOL, "a", {"model": "m", "minReplicas": 3, "maxReplicas": 2}, "minReplicas"),
        (kinds.POOL, "a.b", {"model": "m"}, "metadata.name"),
    ],
)
async def test_other_bad_resources(shared_lab, kind, name, spec, cause):
    assert cause in (await shared_lab.apply(manifest(kind, name, spec=spec), check=False)).stderr


async def test_kubectl_explains_fields(shared_lab):
    explained = await shared_lab.kubectl("explain", "rbatch.spec.template.budgetSeconds")
    assert "How long the policy may run" in explained.stdout
