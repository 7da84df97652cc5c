"""What a real sandbox can connect to, under the cluster's own enforcement of NetworkPolicy."""

import asyncio

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from tests.support import faults, images, registry, servers
from tests.support.lab import PYTHON, manifest, sh, told

# Prints the names of the targets that it reached. Each argument is NAME=HOST=PORT.
CONNECT = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor

def reach(target):
    name, host, port = target.split("=")
    try:
        socket.create_connection((host, int(port)), timeout=3).close()
        return name
    except OSError:
        return None

print("reached:", *filter(None, ThreadPoolExecutor(8).map(reach, sys.argv[1:])))
"""
GIVEN = {"egress": [{"service": {"name": "given"}}]}
SERVER = ["python", "-m", "http.server", str(servers.PORT), "--bind", "0.0.0.0"]


@pytest.fixture(scope="module")
async def reached(shared_lab):
    """By a sandbox with no egress, one that was given a Service, and a pod that is no sandbox."""
    lab = shared_lab
    neighbour, (given,), (other,), api = await asyncio.gather(
        lab.pod_in(await lab.episode("sleep 3600")),
        servers.serve(lab, PYTHON, SERVER, "given"),
        servers.serve(lab, PYTHON, SERVER, "other"),
        lab.kube.get(kinds.SERVICE, "default", "kubernetes"),
    )
    targets = [
        f"sandbox={neighbour['status']['podIP']}={names.AGENT_PORT}",
        f"api-server={api['spec']['clusterIP']}=443",
        f"other={other}=80",
        f"given={given}=80",
    ]
    connect, by_name = ["python", "-c", CONNECT, *targets], "given-by-name=given=80"

    async def from_sandbox(*more, **spec):
        episode = await lab.episode(None, image=PYTHON, command=[*connect, *more], **spec)
        return (await lab.verdict(episode))["attempts"][-1]["output"]

    async def from_pod():
        container = {"name": "client", "image": PYTHON, "command": connect}
        spec = {"containers": [container], "restartPolicy": "Never"}
        pod = await lab.create(manifest(kinds.POD, "client", spec=spec))
        await lab.when(pod, lambda current: current["status"]["phase"] == "Succeeded", "done")
        return (await lab.kubectl("logs", "client")).stdout

    said = await asyncio.gather(from_sandbox(), from_sandbox(by_name, network=GIVEN), from_pod())
    return dict(zip(("closed", "given", "pod"), (each.split() for each in said), strict=True))


async def test_an_ordinary_pod_reaches_every_target(reached):
    """Or the other tests could pass because nothing listens."""
    assert reached["pod"] == ["reached:", "sandbox", "api-server", "other", "given"]


async def test_a_sandbox_reaches_no_sandbox_no_api_server_and_no_service(reached):
    assert reached["closed"] == ["reached:"]


async def test_a_sandbox_reaches_only_the_service_that_it_was_given_and_by_name(reached):
    assert reached["given"] == ["reached:", "given", "given-by-name"]


@pytest.mark.local
@pytest.mark.disruptive
async def test_with_enforcement_off_nothing_runs_until_it_is_back(shared_lab, tmp_path):
    lab = shared_lab
    async with registry.front() as witness:
        # Whatever ran would ask this server, and be counted.
        witness.status = 418
        call = f"timeout 2 wget -O - http://{witness.image.partition('/')[0]}"
        config = {"Entrypoint": sh(f"{call}; sleep 600"), "Env": ["PATH=/bin"]}
        image = await images.load_busybox_as(tmp_path, "localhost/calls-out:1", config)
        async with faults.stopped("network-policy"):
            ways = {}, {"image": image, "entrypoint": True}
            refused = [await lab.episode(call, "true", setup=sh(call), **way) for way in ways]
            for episode in refused:
                status = await lab.verdict(episode)
                assert told(status) == ("StartFailed", "NotIsolated", None, 0)
                assert "sandbox.allowOpenNetwork" in status["message"]
            late = [await lab.episode(call, "true", **way) for way in ways]
            for episode in late:
                await lab.waiting_for(episode, "NotIsolated")
        for episode in late:
            assert told(await lab.verdict(episode)) == ("Completed", None, 1, 0)
        assert witness.refusals == 0
        given = {"egress": [{"cidr": "0.0.0.0/0"}]}  # the operator's address too
        await lab.verdict(await lab.episode(call, network=given))
        assert witness.refusals == 1
