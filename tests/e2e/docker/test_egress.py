"""Egress by host name and by phase, with servers of the test's own."""

import asyncio

import pytest

from tests.support import faults, servers
from tests.support.lab import BUSYBOX, sh, told, until

# Prints the names of those that answer. Each argument is NAME=HOW=HOST.
REACH = """
for target; do (
  host=${target##*=}
  case $target in
    *=proxy=*) timeout 20 wget -qO- "http://$host/" ;;
    *=direct=*) timeout 2 wget -Y off -qO- "http://$host/" ;;
    *=tunnel=*) timeout 20 nc $(echo "${https_proxy#http://}" | tr : ' ') -e sh -c '
      printf "CONNECT $0:80 HTTP/1.1\\r\\n\\r\\nGET / HTTP/1.0\\r\\n\\r\\n"; cat >&3' "$host" 3>&1 ;;
  esac 2>/dev/null | grep -q answered && echo "${target%%=*}"
) done | sort | xargs echo reached:
"""  # noqa: E501


def reach(**targets):
    return ["sh", "-c", REACH, "sh", *(f"{name}={how}" for name, how in targets.items())]


@pytest.fixture(scope="module")
async def hosts(shared_lab):
    """One server with two names, and the address of the first."""
    server = sh(f"echo answered >index.html; exec httpd -f -p {servers.PORT}")
    addresses = await servers.serve(shared_lab, BUSYBOX, server, "a", "b")
    names = [f"{name}.{shared_lab.namespace}.svc.cluster.local" for name in ("a", "b")]
    return *names, *addresses


async def test_only_the_allowed_name_answers_and_each_phase_has_its_own(shared_lab, hosts):
    allowed, other, own_address, neighbour = hosts
    targets = reach(
        allowed=f"proxy={allowed}",
        allowed_tunnel=f"tunnel={allowed}",
        other=f"proxy={other}",
        other_tunnel=f"tunnel={other}",
        own_address=f"proxy={own_address}",
        neighbour=f"proxy={neighbour}",
        neighbour_tunnel=f"tunnel={neighbour}",
        neighbour_directly=f"direct={neighbour}",
    )
    network = {
        "setup": [{"host": other}, {"cidr": "10.88.0.0/15"}],
        "egress": [{"host": allowed}],
        "grader": [],
    }
    setup = ["sh", "-c", '"$@" >/during-setup', "sh", *targets]
    policy = ["sh", "-c", 'cat /during-setup; "$@"', "sh", *targets]
    spec = {
        "setup": setup,
        "command": policy,
        "reward": {"command": reach(a=f"direct={neighbour}")},
    }
    status = await shared_lab.verdict(await shared_lab.episode(None, network=network, **spec))
    assert told(status) == ("Completed", None, 1, 0), status
    assert status["attempts"][0]["output"].splitlines() == [
        "reached: neighbour_directly other other_tunnel",
        "reached: allowed allowed_tunnel",
    ]
    assert status["attempts"][0]["rewardOutput"] == "reached:\n"


async def test_a_trainer_changes_what_its_sandbox_reaches(shared_lab, hosts):
    first, second, *_ = hosts
    async with shared_lab.client() as client:
        network = {"egress": [{"host": first}], "adjustable": True}
        box = await client.sandbox(image=BUSYBOX, network=network)

        async def reached():
            done = await box.exec(reach(first=f"proxy={first}", second=f"proxy={second}"))
            return done.stdout.decode().split()[1:]

        assert await reached() == ["first"]
        await box.set_egress([{"host": second}])
        assert await reached() == ["second"]
        await box.set_egress([{"host": "*." + first.partition(".")[2]}])
        assert await reached() == ["first", "second"]


@pytest.mark.local
@pytest.mark.disruptive
async def test_the_policy_waits_until_the_narrower_rule_holds(lab):
    network = {"setup": [{"cidr": "192.0.2.0/24"}]}
    waiting = "echo set up; until [ -e /tmp/go ]; do sleep 0.1; done"
    episode = await lab.episode("true", "true", setup=sh(waiting), network=network)
    pod = await until(lambda: lab.pod_named(f"{episode['metadata']['name']}-a0"), "its pod")
    await lab.printed(pod, "set up")
    async with faults.stopped("network-policy"):
        await lab.touch(pod)
        await lab.when(pod, lambda p: "changing" in p["metadata"]["labels"].values(), "changing")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lab.status_when(episode, phase="Running"), 2)
        assert (await lab.fresh(episode))["status"]["phase"] == "Pending"
    assert told(await lab.verdict(episode)) == ("Completed", None, 1, 0)
