"""A namespace on the real cluster, and short ways to run things in it."""

import asyncio
import contextlib
import inspect
import itertools
import json
import subprocess
import sys

from rollcage import AsyncClient
from rollcage.api import names
from rollcage.clock import monotonic
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.kube.client import ApiError, Unavailable
from rollcage.local import layout
from rollcage.results.follow import is_complete
from rollcage.results.rows import rows_of
from rollcage.views.objects import Object

BUSYBOX = "localhost/rollcage-busybox:dev"
PYTHON = "localhost/rollcage-python:dev"
POD_SECURITY = "pod-security.kubernetes.io/enforce"
# The `network` of a sandbox that calls a server in the harness's own process.
TO_HARNESS = {"egress": [{"cidr": f"{layout.CONTROL_PLANE_IP}/32"}]}
# Only ever reached by a test that is about to fail.
PATIENCE_SECONDS = 420


def sh(script):
    return ["sh", "-c", script]


def manifest(kind, name=None, **fields):
    identity = {"apiVersion": kind.api_version, "kind": kind.name}
    return {**identity, "metadata": {"name": name} if name else {}, **fields}


async def until(check, what, seconds=PATIENCE_SECONDS):
    """Returns the first true answer. An API outage counts as a false one."""
    give_up = monotonic() + seconds
    while True:
        try:
            answer = check()
            if answer := (await answer if inspect.isawaitable(answer) else answer):
                return answer
        except Unavailable:
            pass
        assert monotonic() < give_up, f"waited {seconds} s for {what}"
        await asyncio.sleep(0.3)


async def patiently(action, what, seconds=PATIENCE_SECONDS):
    """An API server that has just started refuses some requests, until its caches are full."""

    async def attempt():
        with contextlib.suppress(ApiError):
            return await action()

    return await until(attempt, what, seconds)


async def command(*argv, stdin="", check=True):
    done = await asyncio.to_thread(
        subprocess.run, list(map(str, argv)), input=stdin, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, (
        f"{argv} gave {done.returncode}: {done.stdout}{done.stderr}"
    )
    return done


class Lab:
    def __init__(self, kube, namespace, runtime="runc"):
        self.kube, self.namespace, self.runtime = kube, namespace, runtime
        self._numbers = itertools.count()

    @classmethod
    async def open(cls, kube, runtime="runc"):
        metadata = {"generateName": "test-", "labels": {POD_SECURITY: "baseline"}}
        namespace = await kube.create(manifest(kinds.NAMESPACE) | {"metadata": metadata})
        name = namespace["metadata"]["name"]
        # Until it has one, the API server refuses every pod.
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        await patiently(lambda: kube.request("GET", account), "a service account")
        return cls(kube, name, runtime)

    async def close(self):
        await self.kube.delete(await self.kube.get(kinds.NAMESPACE, None, self.namespace))

    def client(self, **options):
        return AsyncClient(self.namespace, **options)

    async def kubeconfig(self):
        """This run's own, in this namespace."""
        shown = await self.kubectl("config", "view", "--flatten", "--minify", "-o", "json")
        config = json.loads(shown.stdout)
        config["contexts"][0]["context"]["namespace"] = self.namespace
        return config

    async def kubectl(self, *arguments, **options):
        return await command("kubectl", "-n", self.namespace, *arguments, **options)

    async def rollcage(self, verb, *arguments, **options):
        cli = (sys.executable, "-m", "rollcage")
        return await command(*cli, verb, "-n", self.namespace, *arguments, **options)

    async def apply(self, obj, check=True):
        return await self.kubectl("apply", "-f", "-", stdin=json.dumps(obj), check=check)

    async def create(self, obj, labels=None):
        metadata = obj["metadata"] | {"namespace": self.namespace}
        if not metadata.keys() & {"name", "generateName"}:
            metadata["name"] = f"{obj['kind'].lower()}-{next(self._numbers)}"
        if labels:
            metadata["labels"] = labels
        return await self.kube.create(obj | {"metadata": metadata})

    def sandbox(self, script, grader=None, **spec):
        reward = {"reward": {"command": sh(grader), **spec.pop("reward", {})}} if grader else {}
        defaults = {
            "image": BUSYBOX,
            "runtimeClassName": self.runtime,
            "command": script and sh(script),
        }
        return {key: value for key, value in (defaults | reward | spec).items() if value}

    async def episode(self, script, grader=None, labels=None, **spec):
        restarts = {"maxRestarts": spec["maxRestarts"]} if "maxRestarts" in spec else {}
        spec = self.sandbox(script, grader, **spec) | restarts
        return await self.create(manifest(kinds.EPISODE, spec=spec), labels)

    async def batch(self, template, tasks=1, labels=None, **spec):
        tasks = [{"id": str(n)} for n in range(tasks)] if isinstance(tasks, int) else tasks
        spec = {"tasks": tasks, "template": template, **spec}
        return await self.create(manifest(kinds.BATCH, spec=spec), labels)

    async def fresh(self, obj):
        return await self.kube.get(kinds.BY_NAME[obj["kind"]], *key_of(obj))

    async def when(self, obj, holds, what):
        async def check():
            current = await self.fresh(obj)
            assert holds(current) or not is_complete(current), f"never {what}: {current['status']}"
            return holds(current) and current

        return await until(check, f"{key_of(obj)[1]} to be {what}")

    async def status_when(self, obj, **wanted):
        return await self.when(obj, lambda o: wanted.items() <= o["status"].items(), str(wanted))

    async def episodes(self, count):
        """All in the namespace, by name, once there are that many."""

        async def all_there():
            found = await self.list(kinds.EPISODE)
            return len(found) == count and found

        return await until(all_there, f"{count} episodes")

    async def verdict(self, obj):
        return (await self.when(obj, is_complete, "complete"))["status"]

    async def stored(self, obj, status="True"):
        """Returns the condition's message."""

        async def condition():
            return Object(await self.fresh(obj)).condition("Stored")

        async def is_over():
            return (await condition()).status

        assert await until(is_over, f"{key_of(obj)[1]} to be stored") == status, await condition()
        return (await condition()).message

    async def waiting_for(self, episode, reason):
        return await self.when(episode, lambda e: e["status"].get("reason") == reason, reason)

    async def pod_in(self, episode, phase="Running", attempt=0):
        """The episode's pod, once the policy has started in it."""

        def is_there(current):
            return (current["status"]["phase"], current["status"]["restarts"]) == (phase, attempt)

        name = (await self.when(episode, is_there, phase))["status"]["attempts"][-1]["pod"]

        async def started():
            pod = await self.kube.get(kinds.POD, self.namespace, name)
            return names.BUDGET_ANNOTATION in pod["metadata"]["annotations"] and pod

        return await until(started, f"the budget of {name} to start")

    async def pod_named(self, name):
        return await self.kube.get(kinds.POD, self.namespace, name)

    async def printed(self, pod, text):
        async def has_it():
            return text in (await self.kubectl("logs", key_of(pod)[1], check=False)).stdout

        await until(has_it, f"{key_of(pod)[1]} to print {text}")

    async def touch(self, pod, path="/tmp/go"):
        await self.kubectl("exec", key_of(pod)[1], "--", "touch", path, check=False)

    async def rows(self, batch):
        await self.verdict(batch)
        return await rows_of(self.kube, batch)

    async def list(self, kind, **query):
        return await self.kube.list(kind, self.namespace, **query)

    async def until_no(self, *left):
        async def is_empty():
            return not any([await self.list(kind) for kind in left])

        await until(is_empty, f"no {[kind.plural for kind in left]} to be left")

    async def gone(self, obj):
        async def is_gone():
            found = await self.fresh(obj)
            return found is None or found["metadata"]["uid"] != obj["metadata"]["uid"]

        await until(is_gone, f"{key_of(obj)[1]} to be gone")


def told(status):
    """A verdict in short."""
    return status["outcome"], status.get("reason"), status.get("reward"), status["restarts"]


# Blocks until `Lab.touch`. Under gVisor a sleep is a costly process, hence the whole second.
WAIT_FOR_GO = "until [ -e /tmp/go ]; do sleep 1; done"
# Hangs on the first attempt, and goes straight on afterwards.
HANG_ONCE = 'echo "attempt $ROLLCAGE_ATTEMPT"; [ "$ROLLCAGE_ATTEMPT" != 0 ] || sleep 3600'
