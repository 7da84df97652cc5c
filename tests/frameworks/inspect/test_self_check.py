"""Inspect's own conformance checks, from the installed package."""

import pytest
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from rollcage.integrations.inspect_ai import RollcageConfig, RollcageSandbox
from tests.support.lab import Lab


@pytest.fixture(scope="module", params=["runc", "gvisor"])
async def sandbox_env(kube, image_with_accounts, request):
    lab = await Lab.open(kube)
    # Three checks expect file modes to bind the default user, and none binds root.
    config = RollcageConfig(
        namespace=lab.namespace,
        image=image_with_accounts,
        runtime_class_name=request.param,
        user="nobody",
    )
    try:
        sandboxes = await RollcageSandbox.sample_init("self_check", config, {})
        sandbox = sandboxes["default"]
        kernel = (await sandbox.exec(["dmesg"], user="root")).stdout
        assert ("gVisor" in kernel) == (request.param == "gvisor")
        assert "ps aux" in (await sandbox.exec(["ps", "aux"])).stdout, "two checks would be empty"
        yield sandbox
        await RollcageSandbox.sample_cleanup("self_check", config, sandboxes, False)
    finally:
        await lab.close()


def test_there_are_fifty_checks():
    assert len(self_check.__all__) == 50
