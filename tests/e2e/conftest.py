"""These tests run on whatever cluster KUBECONFIG names, and fail if there is none."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollcage.demos.reward_model import MODEL
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.local import chart, cluster, layout
from tests.support import operator
from tests.support.lab import Lab

# `make e2e` runs two lanes side by side, and the disruptive tests alone. Whatever takes the GPUs or
# lacks room would upset a warm pool, so all of that is in this lane.
SECOND_LANE = (
    "sandboxes",
    "warm",
    "pools",
    "sdk_episodes",
    "results",
    "fresh_grading",
    "stragglers",
    "checkpoints",
    "contract",
    "task_folders",
    "egress",
    "e2b",
    "shared_setup",
)
ORDER = {"test_operator": -1, "test_watches": 1, "test_chaos": 2}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.get(item.path.stem, 0))
    for item in items:
        if item.path.stem.removeprefix("test_") in SECOND_LANE:
            item.add_marker(pytest.mark.second_lane)


@pytest.fixture(scope="session")
async def kube():
    # They kill nodes and uninstall the chart, so they never fall back to ~/.kube/config.
    assert os.environ.get("KUBECONFIG"), "no cluster: run `make e2e`, or set KUBECONFIG"
    async with Kube(await Credentials.load()) as kube:
        assert await kube.get(kinds.DEPLOYMENT, chart.NAMESPACE, chart.RELEASE), "no operator"
        yield kube


@pytest.fixture(scope="session")
async def default_runtime(kube):
    return (await operator.installed_values())["sandbox"]["runtimeClassName"]


@pytest.fixture(scope="session", autouse=True)
def verifier_image(request):
    """Slow to build, so that goes on behind the first tests. Whoever needs it waits for it."""
    is_wanted = any("test_verifier.py" in item.nodeid for item in request.session.items)
    with ThreadPoolExecutor() as pool:
        if is_wanted and os.environ.get("KUBECONFIG") == str(layout.KUBECONFIG):
            yield pool.submit(cluster.add_verifier, [MODEL], lambda _: None)
        else:
            yield None


@pytest.fixture
async def lab(kube):
    """Under runc, which is quicker, for what does not depend on the runtime."""
    lab = await Lab.open(kube)
    yield lab
    await lab.close()


@pytest.fixture(scope="module")
async def shared_lab(kube, default_runtime):
    """For modules that start all their episodes at once, under the chart's default runtime."""
    lab = await Lab.open(kube, default_runtime)
    yield lab
    await lab.close()
