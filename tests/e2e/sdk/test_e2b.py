"""E2B's own client against the gateway, under the chart's default runtime."""

import asyncio
import contextlib
import io
import json
import struct

import aiohttp
import e2b
import pytest
from e2b import AsyncSandbox, AsyncTemplate, PtySize, Sandbox, SandboxQuery, Template

from rollcage.kube import kinds
from rollcage.local import chart
from tests.support import faults, operator
from tests.support.driven import EAT_MEMORY
from tests.support.e2b import options, variables
from tests.support.lab import BUSYBOX, PYTHON, command, manifest, until

SECRET = "planted-3c1f9d27"
SERVER = """
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = f"{self.path} {self.rfile.read(int(self.headers['Content-Length']))} {self.headers}"
        self.wfile.write(f"HTTP/1.1 201 OK\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}".encode())
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        self.wfile.write(b"\\x81\\x02hi")
        self.rfile.read(1)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("up", flush=True)
server.serve_forever()
"""  # noqa: E501


@pytest.fixture(scope="module")
async def api(shared_lab):
    return options(await variables(shared_lab, "--run", "trial"))


@pytest.fixture(scope="module")
async def box(api):
    envs = {"GREETING": "hello", "API_KEY": SECRET}
    box = await AsyncSandbox.create(timeout=900, envs=envs, metadata={"a b": "c&d%20é"}, **api)
    yield box
    await box.kill()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def episode_of(lab, box):
    return await lab.kube.get(kinds.EPISODE, lab.namespace, box.sandbox_id)


async def pod_of(lab, box):
    name = (await episode_of(lab, box))["status"]["attempts"][-1]["pod"]
    return await lab.kube.get(kinds.POD, lab.namespace, name)


async def verdict_of(lab, box):
    status = await lab.verdict(await episode_of(lab, box))
    return status["outcome"], status.get("reason")


async def output(box, command, **more):
    return (await box.commands.run(command, **more)).stdout


async def test_a_sandbox_is_an_episode_of_its_keys_run_and_keeps_its_secrets(shared_lab, api):
    def use():
        with Sandbox.create(
            PYTHON, envs={"API_KEY": SECRET}, metadata={"task_id": "t"}, **api
        ) as box:
            assert box.commands.run("echo $API_KEY; uname -r").stdout == f"{SECRET}\n4.4.0\n"
            box.commands.run("echo $MY_TOKEN", envs={"MY_TOKEN": SECRET[::-1]})
            box.files.write("note", "text")
            assert box.commands.run("cat note").stdout == "text"
            assert "task_id" not in box.commands.run("env; cat /dev/shm/* || :").stdout
            return box

    box = await asyncio.to_thread(use)
    assert await verdict_of(shared_lab, box) == ("Completed", None)
    episode = await episode_of(shared_lab, box)
    assert (episode["spec"]["run"], episode["spec"]["taskId"]) == ("trial", "t")
    await shared_lab.kubectl("wait", "--for=condition=Stored", f"episode/{box.sandbox_id}")
    journal = (await shared_lab.rollcage("logs", box.sandbox_id)).stdout
    assert "cat note" in journal and "[redacted]" in journal
    assert SECRET not in journal + json.dumps(episode) and SECRET[::-1] not in journal
    assert not await asyncio.to_thread(box.kill)
    assert not await asyncio.to_thread(box.is_running)


async def test_commands(box):
    assert (
        await output(box, "echo $GREETING $A $PWD; id -un", envs={"A": "é"})
        == "hello é /home/user\nuser\n"
    )
    assert await output(box, "pwd; id -un", user="root", cwd="/tmp") == "/tmp\nroot\n"
    with pytest.raises(e2b.CommandExitException) as failed:
        await box.commands.run("echo out; echo err >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (
        3,
        "out\n",
        "err\n",
    )
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        await box.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.InvalidArgumentException, match="no-such-user"):
        await box.commands.run("true", user="no-such-user")
    with pytest.raises(e2b.TimeoutException) as late:
        await box.commands.run("sleep 600", timeout=1)
    assert not isinstance(late.value, e2b.SandboxNotRunningException)

    async def none_runs():
        return not await box.commands.list()

    await until(none_runs, "the command to be killed at its time-out")
    assert len(await output(box, "head -c 20000000 /dev/zero")) == 20_000_000


async def test_a_background_command_takes_input_and_signals(box):
    cat = await box.commands.run("cat", background=True, stdin=True)
    await asyncio.gather(*(cat.send_stdin(letter) for letter in "abc"))
    async with box.commands.stream_input(cat.pid) as stream:
        await stream.send("1")
        await stream.send("2")
    await cat.close_stdin()
    assert sorted((await cat.wait()).stdout) == list("12abc")

    deaf = await box.commands.run("exec sleep 600", background=True)
    assert [(p.pid, p.args[-1]) for p in await box.commands.list()] == [
        (deaf.pid, "exec sleep 600")
    ]
    assert "sleep" in await output(box, f"cat /proc/{deaf.pid}/cmdline")
    with pytest.raises(e2b.InvalidArgumentException, match="stdin=True"):
        await deaf.send_stdin("x")
    assert await deaf.kill() and not await deaf.kill()
    with pytest.raises(e2b.CommandExitException, match="code -1"):
        await deaf.wait()


async def test_a_terminal(box):
    seen = []
    terminal = await box.pty.create(PtySize(rows=24, cols=80), on_data=lambda _: None)
    await terminal.disconnect()
    again = await box.pty.connect(terminal.pid, on_data=seen.append)
    await box.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
    await box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert (await again.wait()).exit_code == 0
    assert b"31 101" in b"".join(seen)


async def test_files(box):
    odd = "/tmp/a b/$(x) é;\\.txt "
    entries = [{"path": odd, "data": "é"}, {"path": "~/-rf/b", "data": b"\0\xff"}]
    assert [each.path for each in await box.files.write_files(entries)] == [odd, "/home/user/-rf/b"]
    assert (await box.files.read(odd), await box.files.read("-rf/b", "bytes")) == ("é", b"\0\xff")
    with pytest.raises(e2b.InvalidArgumentException, match="use_octet_stream"):
        await box.files.write_files([{"path": name, "data": ""} for name in ('a"b', "c")])
    large = bytes(range(256)) * 40_000
    await box.files.write("large", io.BytesIO(large), gzip=True)
    assert await box.files.read("large", "bytes") == large

    assert await box.files.make_dir("-rf/c/d") and not await box.files.make_dir("-rf/c")
    moved = await box.files.rename("-rf/b", "-rf/e/f")
    assert (moved.path, moved.size, moved.owner) == ("/home/user/-rf/e/f", 2, "user")
    assert [each.name for each in await box.files.list("-rf", depth=2)] == ["c", "d", "e", "f"]
    await box.files.remove("-rf")
    assert not await box.files.exists("-rf") and not await box.files.exists("large/below")
    with pytest.raises(e2b.FileNotFoundException):
        await box.files.read("-rf/e/f")
    with pytest.raises(e2b.SandboxException, match="permission denied"):
        await box.files.write("/etc/mine", "")
    with pytest.raises(e2b.SandboxException, match="Permission denied"):
        await box.files.remove("/etc/passwd")


async def test_listing_and_time_outs(shared_lab, api, box):
    once = {"idempotency_key": "once", "timeout": 60}
    other, same = await asyncio.gather(*(AsyncSandbox.create(BUSYBOX, **once, **api) for _ in "12"))
    assert other.sandbox_id == same.sandbox_id
    pages = AsyncSandbox.list(limit=1, **api)
    listed = [*await pages.next_items(), *await pages.next_items()]
    assert [each.sandbox_id for each in listed] == [other.sandbox_id, box.sandbox_id]
    assert not pages.has_next
    chosen = AsyncSandbox.list(SandboxQuery(metadata={"a b": "c&d%20é"}), **api)
    assert [each.sandbox_id for each in await chosen.next_items()] == [box.sandbox_id]

    async def lifetime(seconds):
        info = await (await AsyncSandbox.connect(other.sandbox_id, seconds, **api)).get_info()
        return (info.end_at - info.started_at).total_seconds()

    assert 60 <= await lifetime(1) < 300 and await lifetime(600) > 600
    await other.set_timeout(1)
    assert await verdict_of(shared_lab, other) == ("Cancelled", "LeaseExpired")
    with pytest.raises(e2b.SandboxNotFoundException):
        await lifetime(600)


async def test_ports(api, http):
    async def serving(**network):
        box = await AsyncSandbox.create(network=network, **api)
        await box.files.write("server.py", SERVER)
        is_up = asyncio.Event()
        await box.commands.run("python server.py", background=True, on_stdout=lambda _: is_up.set())
        await is_up.wait()
        return box

    async def post(box, port=8000, **headers):
        headers |= {"Host": box.get_host(port)}
        async with http.post(f"{api['api_url']}/a%2Fb?c=d", data=b"e", headers=headers) as reply:
            return reply.status, await reply.text()

    public, private = await asyncio.gather(serving(), serving(allow_public_traffic=False))
    async with public, private:
        status, text = await post(public)
        assert status == 201 and text.startswith("/a%2Fb?c=d b'e'")
        async with http.ws_connect(api["api_url"], headers={"Host": public.get_host(8000)}) as ws:
            assert await ws.receive_str() == "hi"
        assert [(await post(public, port))[0] for port in (8001, 7707)] == [502, 400]
        assert (await post(private))[0] == 403
        token = private.traffic_access_token
        status, text = await post(private, **{"E2b-Traffic-Access-Token": token})
        assert status == 201 and token not in text

        address = (await output(public, "hostname -i")).split()[0]
        with pytest.raises(e2b.CommandExitException):
            await private.commands.run(f"timeout 2 bash -c ': </dev/tcp/{address}/7707'")


async def test_network_rules(shared_lab, api):
    container = {"name": "web", "image": BUSYBOX, "command": ["httpd", "-f", "-p", "8000"]}
    web = await shared_lab.create(manifest(kinds.POD, "web", spec={"containers": [container]}))
    await shared_lab.kubectl("wait", "--for=condition=Ready", "pod/web")
    address = (await shared_lab.kube.get(kinds.POD, shared_lab.namespace, "web"))["status"]["podIP"]
    probe = f"timeout 2 bash -c ': </dev/tcp/{address}/8000' && echo open || echo closed"
    only = {"allow_out": [address], "deny_out": [e2b.ALL_TRAFFIC]}
    async with await AsyncSandbox.create(network=only, **api) as box:
        assert await output(box, probe) == "open\n"
        await box.update_network({"allow_out": [e2b.ALL_TRAFFIC]})  # the internet, not the cluster
        assert await output(box, probe) == "closed\n"
    await shared_lab.kube.delete(web)


async def test_an_eviction_is_a_lost_sandbox_and_never_a_failed_command(shared_lab, api):
    box = await AsyncSandbox.create(**api)
    running = await box.commands.run("sleep 600", background=True)
    await faults.evict(shared_lab.kube, await pod_of(shared_lab, box))
    for call in (running.wait, lambda: box.commands.run("true"), lambda: box.files.read("a")):
        with pytest.raises(e2b.SandboxNotRunningException, match="Disrupted/Evicted"):
            await call()
    with pytest.raises(e2b.SandboxNotRunningException):
        await box.files.exists("a")
    assert not await box.is_running()


async def test_a_policy_that_ends_its_own_sandbox_has_failed(api):
    box = await AsyncSandbox.create(memory_mb=128, **api)
    for line in (EAT_MEMORY, "echo the grader"):
        with pytest.raises(e2b.CommandExitException, match="PolicyFailed") as failed:
            await box.commands.run(line)
        assert failed.value.exit_code == 137
    with pytest.raises(e2b.SandboxException, match="PolicyFailed") as refused:
        await box.files.read("a")
    assert not isinstance(refused.value, e2b.SandboxNotRunningException)


async def test_a_template_is_built_and_starts_its_command(api, tmp_path):
    (tmp_path / "data/below").mkdir(parents=True)
    (tmp_path / "data/below/it's $A").write_text("copied")
    template = (
        Template(file_context_path=tmp_path)
        .from_image(PYTHON)
        .copy("data/*", "in")
        .set_envs({"A": 'say "x"', "B": "$A!"})
        .set_user("builder")
        .set_workdir("/work")
        .run_cmd("id -un >built")
        .set_start_cmd("echo $B >started; exec sleep 600", e2b.wait_for_file("started"))
    )
    assert not await AsyncTemplate.exists("mine", **api)
    built = await AsyncTemplate.build(template, "mine", memory_mb=300, **api)
    assert [str(t.build_id) for t in await AsyncTemplate.get_tags("mine", **api)] == [
        built.build_id
    ]
    async with await AsyncSandbox.create("mine", **api) as box:
        found = await output(box, "cat built started /home/user/in/below/*; echo; id -un")
        assert found == 'builder\nsay "x"!\ncopied\nbuilder\n'
        assert (await box.get_info()).memory_mb == 300

    broken = Template().from_image(PYTHON).set_start_cmd("echo oh no; exit 3", "false")
    await AsyncTemplate.build(broken, "broken", **api)
    with pytest.raises(e2b.SandboxException, match="exited with 3: oh no"):
        await AsyncSandbox.create("broken", **api)


async def test_a_key_opens_only_its_own_namespace_and_only_until_revoked(
    shared_lab, lab, box, http
):
    theirs = options(await variables(lab, "theirs"))
    assert await AsyncSandbox.list(**theirs).next_items() == []
    assert not await AsyncSandbox.kill(box.sandbox_id, **theirs)
    with pytest.raises(e2b.SandboxNotFoundException):
        await AsyncSandbox.connect(box.sandbox_id, **theirs)
    own = await AsyncSandbox.create(**theirs)
    borrowed = {"E2b-Sandbox-Id": box.sandbox_id, "X-Access-Token": own._envd_access_token}
    async with http.get(f"{theirs['api_url']}/files?path=/etc/passwd", headers=borrowed) as reply:
        assert reply.status == 401
    moved = theirs["api_key"].replace(
        lab.namespace.encode().hex(), shared_lab.namespace.encode().hex()
    )
    for wrong in (moved, "e2b_" + "0" * 40):
        with pytest.raises(e2b.AuthenticationException, match="unknown or revoked"):
            await AsyncSandbox.create(**theirs | {"api_key": wrong})

    stored = await lab.kubectl(
        "get", "secret", "rollcage-e2b-keys", "-o", "go-template={{.data.theirs | base64decode}}"
    )
    assert theirs["api_key"][-40:] not in stored.stdout
    assert (await lab.rollcage("e2b", "keys")).stdout.startswith("theirs\t")
    assert "already" in (await lab.rollcage("e2b", "env", "theirs", check=False)).stderr
    await lab.rollcage("e2b", "revoke", "theirs")
    for call in (own.get_info, lambda: own.commands.run("true")):
        with pytest.raises(e2b.AuthenticationException):
            await call()


async def test_what_is_not_served_says_so(api, box):
    calls = (
        box.pause,
        box.get_metrics,
        lambda: box.files.watch_dir(".", print),
        lambda: box.files.write("a", "", metadata={"a": "b"}),
        lambda: box.update_network({"deny_out": ["198.51.100.7"]}),
        lambda: AsyncSandbox.create(lifecycle={"on_timeout": "pause"}, **api),
    )
    for call in calls:
        with pytest.raises(e2b.SandboxException, match="Rollcage does not serve"):
            await call()
    with pytest.raises(e2b.SandboxException, match=r"404.*no template typo.*ImagePull"):
        await AsyncSandbox.create("typo", **api)


STREAM = {"Content-Type": "application/connect+json"}
FORM = {"Content-Type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("path", "headers", "body", "status", "words"),
    [
        ("/v2/sandboxes", {}, b"{", 400, "malformed"),
        ("/v2/sandboxes", {}, b"[" * 100_000, 400, "malformed"),
        ("/v2/sandboxes", {}, b'{"templateID": "a", "timeout": 86401}', 400, "timeout"),
        ("/v2/sandboxes", {}, b'{"templateID": "a b"}', 404, "no image"),
        ("/v2/sandboxes", {}, b'{"templateID": "a", "envVars": {"=": ""}}', 400, "envVars"),
        (
            "/v2/sandboxes",
            {},
            b'{"templateID": "a", "metadata": {"a": "%s"}}' % (b"a" * 40_000),
            413,
            "32 KiB",
        ),
        ("/v2/sandboxes", {"Content-Length": str(5 << 20)}, b"", 413, "4 MiB"),
        ("/files?path=a", {"Content-Length": str(2 << 30)}, b"", 413, "1024 MiB"),
        ("/files?path=a%00", {}, b"", 400, "NUL"),
        ("/files", FORM, b"not a form", 400, "malformed"),
        ("/filesystem.Filesystem/Remove", {}, b"{}", 400, "path"),
        ("/process.Process/Start", STREAM, b"\0\0", 200, "middle of a message"),
        ("/process.Process/Start", STREAM, struct.pack(">BI", 0, 1 << 31), 200, "4 MiB"),
        ("/process.Process/Start", STREAM, b"\0\0\0\0\2{}", 200, "invalid_argument"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_a_bad_request_is_refused(api, box, http, path, headers, body, status, words):
    known = {"X-API-Key": api["api_key"], "E2b-Sandbox-Id": box.sandbox_id}
    headers = known | {"X-Access-Token": box._envd_access_token} | headers
    async with http.post(api["api_url"] + path, data=body or None, headers=headers) as reply:
        assert (reply.status, words.encode() in await reply.read()) == (status, True)


async def test_a_warm_pod_is_claimed_and_a_spend_limit_holds(shared_lab):
    api = options(await variables(shared_lab, "--run", "limited"))
    network = {"egress": [{"internet": True}], "adjustable": True}
    like = {"image": PYTHON, "user": "root", "network": network, "budgetSeconds": 86400}
    like["resources"] = {"roomy": True, "cpu": "5m"}
    await shared_lab.create(
        manifest(kinds.SANDBOX_POOL, "warm", spec={"replicas": 1, "template": like})
    )
    await shared_lab.kubectl("wait", "--for=condition=Ready", "sandboxpool/warm")
    async with await AsyncSandbox.create(**api) as box:
        assert (await episode_of(shared_lab, box))["status"]["attempts"][0]["pool"] == "warm"
    await shared_lab.kubectl("delete", "sandboxpool/warm")

    spent = ("--for=jsonpath={.status.loneEpisodes}=1", "rolloutrun/limited")
    await shared_lab.kubectl("wait", "--for=create", spent[1])
    await shared_lab.kubectl("wait", *spent)
    limit = json.dumps({"spec": {"spendLimit": {"cost": 1e-12}}})
    await shared_lab.kubectl("patch", spent[1], "--type=merge", "-p", limit)
    with pytest.raises(e2b.SandboxException, match=r"403.*SpendLimit"):
        await AsyncSandbox.create(**api)


@pytest.mark.disruptive
async def test_a_restart_of_the_gateway_loses_no_sandbox_and_no_command(kube, api, http):
    async def is_routed():
        """A node's rules for a Service follow its pods, and until then they lead nowhere."""
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(2), http.get(f"{api['api_url']}/health") as answer:
                return answer.ok

    async with await AsyncSandbox.create(envs={"KEPT": "yes"}, **api) as box:
        waiting = await box.commands.run(
            "read line; echo $line $KEPT", background=True, stdin=True, timeout=0
        )
        await waiting.disconnect()
        gateway = ("-n", chart.NAMESPACE, f"deployment/{chart.RELEASE}-gateway")
        await command("kubectl", "rollout", "restart", *gateway)
        await command("kubectl", "rollout", "status", *gateway)
        await operator.one_gateway(kube)
        await until(is_routed, "the Service to lead to the new gateway")
        again = await box.commands.connect(waiting.pid)
        await again.send_stdin("kept:\n")
        assert (await again.wait()).stdout == "kept: yes\n"
