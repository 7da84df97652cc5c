"""A sandbox behaves as `docker run` does, under the chart's default runtime."""

import asyncio
import os
import pty
import sys

import pytest

from tests.support import images
from tests.support.lab import BUSYBOX, PYTHON

SETUID = (
    "cp $(command -v id) /as-root; chmod 4755 /as-root; "
    "python3 -c \"import os; os.setuid(1000); os.execl('/as-root', 'id', '-u')\""
)
TIDYING = (
    "kill 1; kill -INT 1; kill -HUP 1",
    "sleep 600 & kill -9 -1",
    "kill -9 $(ps | awk '/agen[t]|serv[e]|slee[p]/ {print $1}')",
    "rm -rf /tmp/* /tmp/.[a-z]* /dev/shm/* /.rollcage",
    "cd /; rm -rf /work; mkdir /work",
)


@pytest.fixture(scope="module")
async def client(shared_lab):
    async with shared_lab.client() as client:
        yield client


@pytest.fixture(scope="module")
async def box(client):
    async with client.sandbox(image=BUSYBOX, resources={"memory": "256Mi"}) as box:
        yield box


async def printed(box, command, **options):
    done = await box.exec(command, timeout=120, interleave=True, **options)
    assert done.exit_code == 0, done
    return done.stdout.decode().strip()


async def test_tmp_is_on_the_roots_disk_and_shared_memory_is_not_capped(box):
    fill = "dd if=/dev/zero bs=1M of={0}/big count={1} && rm {0}/big".format
    await printed(box, f"{fill('/tmp', 300)} && {fill('/dev/shm', 100)}")
    assert len(set((await printed(box, "touch /a /tmp/a; stat -c %d /a /tmp/a")).split())) == 1


async def test_a_terminal_takes_keys_and_a_new_size(box):
    shell = await box.start(["sh"], tty=(30, 100), timeout=120)
    output = aiter(shell)

    async def until_shown(text):
        seen = b""
        while text not in seen:
            seen += (await anext(output)).data

    # The command that shows the size is the one to interrupt, so Ctrl-C cannot come before it.
    await shell.write("stty size >/size; tail -f /size\r")
    await until_shown(b"30 100")
    await shell.write("\x03")
    await shell.resize(40, 120)
    await shell.write("stty size; exit 7\r")
    await until_shown(b"40 120")
    assert (await shell.wait()).exit_code == 7
    assert (await box.exec("cat >/typed; tty -s", tty=True, stdin="a", timeout=120)).exit_code == 0
    assert await box.read_file("/typed") == b"a"


async def test_rollcage_exec_lends_its_own_terminal(shared_lab, box):
    ours, theirs = pty.openpty()
    cli = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "rollcage", "exec", "-n", shared_lab.namespace, "-it", box.name),
        *("--timeout=2m", "--", "sh", "-c", 'tty -s && read word && echo "$word" >/word && exit 5'),
        stdin=theirs,
        stdout=theirs,
    )
    os.write(ours, b"hello\n")
    assert await cli.wait() == 5
    assert await box.read_file("/word") == b"hello\n"
    os.close(ours), os.close(theirs)


async def test_tidying_up_does_not_end_the_episode(client, box, tmp_path):
    """Also where the image's entrypoint starts the command, and Docker's variables reach it."""
    script = 'echo "$GIVEN" >/seen; exec "$@"'
    config = {"Entrypoint": ["sh", "-c", script, "sh"], "Env": ["PATH=/bin"], "WorkingDir": "/work"}
    image = await images.load_busybox_as(tmp_path, "localhost/wrapped:1", config)
    spec = {"container": {"command": ["sleep", "infinity"]}, "env": {"GIVEN": "$(HOME) $$"}}
    async with client.sandbox(image=image, **spec) as wrapped:
        assert await wrapped.read_file("/seen") == b"$(HOME) $$\n"
        for each in (box, wrapped):
            for command in TIDYING:
                await each.exec(command, timeout=60)
            await each.write_file("kept", "yes")
            assert await printed(each, "cat /work/kept") == "yes"
        assert (await wrapped.finish(reward=1)).outcome == "Completed"


async def test_setuid_is_allowed_only_where_the_runtime_has_its_own_kernel(shared_lab, client, box):
    """This gVisor ignores the bit, so runc shows that the same field of the pod is enough."""

    async def is_allowed(sandbox):
        pod = await shared_lab.pod_named(f"{sandbox.name}-a0")
        return pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"]

    async def under_runc(**spec):
        async with client.sandbox(image=PYTHON, runtime_class_name="runc", **spec) as sandbox:
            return await is_allowed(sandbox), await printed(sandbox, SETUID)

    assert await is_allowed(box) == (shared_lab.runtime == "gvisor")
    own = {"name": "sandbox", "securityContext": {"allowPrivilegeEscalation": True}}
    both = under_runc(), under_runc(pod_template={"spec": {"containers": [own]}})
    assert await asyncio.gather(*both) == [(False, "1000"), (True, "0")]


@pytest.mark.local
async def test_tools_see_the_sandboxs_memory(box):
    assert await printed(box, "grep MemTotal /proc/meminfo | tr -dc 0-9") == str(256 << 10)
