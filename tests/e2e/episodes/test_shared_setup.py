"""A slow setup under the chart's defaults. The agent's tests have each kind of file."""

import asyncio

from rollcage.kube import kinds
from rollcage.views.pods import Pod
from tests.support import images
from tests.support.lab import BUSYBOX, WAIT_FOR_GO, until

ROLLOUTS = 3
# Long enough to be worth sharing.
SLOW = "sleep 7"
BUILD = """
mkdir -p /opt/x /dev/shm/y; cp given /opt/x/tool; chown 7:8 /opt/x/tool; chmod 4755 /opt/x/tool
ln -s x/tool /opt/link; rm given /bin/yes; echo 'export BUILT=yes' >>~/.profile
touch -t 200101010000 old
"""
SHOW = """
stat -c '%n %a %u:%g %s' /opt/x/tool /opt/link; stat -c %Y old; cat /opt/link; echo $BUILT
ls given /bin/yes 2>/dev/null; ls /dev/shm; test "$(cat /etc/hostname)" = "$(hostname)"
"""


async def run_group(lab, setup, look, **spec):
    """What `look` printed in each rollout, and the rewards."""
    seen = {}

    async def policy(box):
        done = await box.exec(look)
        assert done.exit_code == 0, done
        seen[box.rollout] = done.stdout.decode()

    async with lab.client() as client:
        spec = {"image": BUSYBOX, "reward": {"command": "true"}} | spec
        step = await client.batch(["a"], rollouts_per_task=ROLLOUTS, setup=setup, **spec)
        (group,) = [group async for group in step.run(policy)]
    return [seen[n] for n in range(ROLLOUTS)], group


async def test_a_slow_setup_runs_twice_and_every_sandbox_has_its_files(lab):
    grader = {"command": "test -u /opt/link -a -e answer -a ! -e /bin/yes"}

    async def all_are_running():
        pods = await lab.list(kinds.POD)
        return sum(bool(Pod(pod).address) for pod in pods) == ROLLOUTS and pods

    async def let_setups_go():
        """If no third sandbox waited, nothing would be shared."""
        for pod in await until(all_are_running, "the sandboxes"):
            await lab.touch(pod)

    spec = {"files": {"given": "text\n"}, "reward": grader | {"fresh": {"carry": ["answer"]}}}
    # Its files must be read in the time that it took, on cores that other tests share.
    setup = f"{WAIT_FOR_GO}{BUILD}sleep 20"
    (seen, group), _ = await asyncio.gather(
        run_group(lab, setup, f"{SHOW} touch answer", **spec), let_setups_go()
    )
    assert len(set(seen)) == 1
    assert seen[0].splitlines() == [
        *("/opt/x/tool 4755 7:8 5", "/opt/link 777 0:0 6"),
        *("978307200", "text", "yes", "y"),
    ]
    why = [e["message"] for e in await lab.list(kinds.EVENT, fieldSelector="reason=SetupNotShared")]
    assert [result.reward for result in group.results] == [1] * ROLLOUTS, (why, group.results)
    shown = [(await lab.rollcage("logs", result.episode)).stdout for result in group.results]
    assert sum(text.count("were copied from") for text in shown) == 2 * ROLLOUTS - 2, shown


async def test_a_setup_that_may_differ_runs_in_every_sandbox(lab, tmp_path):
    # Only the last rollout, which is seldom a witness, gets another result.
    hidden = {"pick": '[ "$ROLLCAGE_ROLLOUT" = 2 ] && echo last >/x || echo >/x\n'}
    image = await images.load_busybox_as(tmp_path, "localhost/picks:1", files=hidden)
    (picked, _), (drawn, _), (served, _) = await asyncio.gather(
        run_group(lab, f"sh /pick; {SLOW}", "cat /x", image=image),
        run_group(lab, f"head -c 9 /dev/urandom | base64 >/x; {SLOW}", "cat /x"),
        run_group(lab, f"tail -f /dev/null & {SLOW}", "pidof tail | wc -w"),
    )
    assert picked == ["\n", "\n", "last\n"]
    assert len(set(drawn)) == ROLLOUTS
    assert served == ["1\n"] * ROLLOUTS
    events = await lab.list(kinds.EVENT, fieldSelector="reason=SetupNotShared")
    assert {event["message"].partition(": ")[2] for event in events} <= {
        "/pick has the word ROLLCAGE, and so may read the seed",
        "two runs of it made different files, such as /x",
        "it left a process running",
    }
