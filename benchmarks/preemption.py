"""What preemption costs a step that restarts, one that resumes, and an Indexed Job.

Each second of work calls this process, which so counts the seconds that were worked twice.
"""

import contextlib
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web

from benchmarks import baselines
from benchmarks.bench import Samples, Stopwatch, clean_lab
from rollcage.api.base import Json
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.local import layout
from rollcage.rules.batch import indexes
from tests.support import faults
from tests.support.lab import TO_HARNESS, Lab, sh, until

_EPISODES, _SECONDS, _PREEMPTED_SHARE, _EVERY_SECONDS = 40, 30, 0.2, 3
# It can be cut off anywhere, and goes on from its files.
_WORK = f"""
mkdir -p /w; cd /w; touch log; task=$ROLLCAGE_TASK_ID$JOB_COMPLETION_INDEX
for n in $(seq $(wc -l <log) {_SECONDS - 1}); do
  sleep 1 & wget -qO- URL/work/$task/$n/POD; wait
  rm -f part-$((n - 1)); echo $task >part-$n; chmod 6$((n % 8))0 part-$n; ln -sf part-$n last
  {{ echo $task; cat log; }} | md5sum >line; cat line >>log
done
wget -qO- URL/files/$task/$({{ ls -l | cut -c1-10; ls; cat log last; }} | md5sum | cut -c1-32)/POD
"""
_GRADER = "echo $((0x$(tail -n 1 /w/log | cut -c1-6))) >$ROLLCAGE_REWARD_FILE"


@dataclass
class _Run:
    lab: Lab
    # Task: the second at which it loses its pod.
    victims: dict[str, int]
    worked: int = 0
    files: dict[str, str] = field(default_factory=dict)

    async def on_call(self, request: web.Request) -> web.Response:
        what, task, detail, name = request.match_info.values()
        if what == "files":
            self.files[task] = detail
            return web.Response()
        self.worked += 1
        if self.victims.get(task) == int(detail):
            del self.victims[task]
            # Every other one gets no notice.
            fault = faults.force_delete if len(self.victims) % 2 else faults.evict
            pods = await self.lab.list(kinds.POD)
            await fault(self.lab.kube, next(p for p in pods if _is_called(p, name)))
        return web.Response()


def _is_called(pod: Json, hostname: str) -> bool:
    is_live = "deletionTimestamp" not in pod["metadata"]
    return is_live and hostname == pod["spec"].get("hostname", pod["metadata"]["name"])


@contextlib.asynccontextmanager
async def _listening(run: _Run) -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_get("/{what}/{task}/{detail}/{pod}", run.on_call)
    server = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await server.setup()
    listener = socket.create_server((layout.CONTROL_PLANE_IP, 0))
    await web.SockSite(server, listener).start()
    try:
        url = "http://{}:{}".format(*listener.getsockname())
        yield _WORK.replace("URL", url).replace("POD", "$HOSTNAME")
    finally:
        await server.cleanup()


async def _batch(lab: Lab, script: str, **spec: object) -> dict[str, float | None]:
    reward = {"range": [0, 16**6]}
    template = lab.sandbox(script, _GRADER, reward=reward, network=TO_HARNESS, **spec)
    rows = await lab.rows(await lab.batch(template, _EPISODES))
    return {row["task"]: row["reward"] for row in rows if row["trainable"]}


async def _resuming(lab: Lab, script: str) -> dict[str, float | None]:
    return await _batch(lab, script, checkpoint={"paths": ["/w"], "everySeconds": _EVERY_SECONDS})


async def _job(lab: Lab, script: str) -> dict[str, float | None]:
    pod = await baselines.pod_spec(lab, plain=True)
    pod["containers"][0]["command"] = sh(script)
    ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    spec = {"completionMode": "Indexed", "completions": _EPISODES, "parallelism": _EPISODES}
    # A pod that fails by itself is not run again, as a policy that crashes must not be.
    spec |= {"backoffLimitPerIndex": 0, "podFailurePolicy": {"rules": [ignored]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "baseline"}}
    path = f"/apis/batch/v1/namespaces/{lab.namespace}/jobs"
    await lab.kube.request("POST", path, job | {"spec": spec | {"template": {"spec": pod}}})

    async def ended() -> Json | None:
        status = (await lab.kube.request("GET", f"{path}/baseline"))["status"]
        return status if status.get("conditions") else None

    completed = (await until(ended, "the Job")).get("completedIndexes", "")
    return dict.fromkeys(map(str, indexes.from_text(completed)))


async def step_under_preemption(kube: Kube) -> Samples:
    ways: dict[str, Callable[[Lab, str], Awaitable[dict[str, float | None]]]]
    ways = {"undisturbed": _batch, "restart": _batch, "resume": _resuming, "job": _job}
    dice, found, ends = random.Random(1), {}, {}
    chosen = dice.sample(range(_EPISODES), int(_EPISODES * _PREEMPTED_SHARE))
    victims = {str(task): dice.randrange(_SECONDS - 2) for task in chosen}
    for name, way in ways.items():
        async with clean_lab(kube) as lab:
            run = _Run(lab, {} if name == "undisturbed" else dict(victims))
            async with _listening(run) as script:
                clock = Stopwatch()
                rewards = await way(lab, script)
            assert not run.victims
            found[f"{name}_step_s"], found[f"{name}_usable"] = clock.seconds, len(rewards)
            found[f"{name}_lost_s"] = run.worked - len(rewards) * _SECONDS
            ends[name] = {(task, run.files[task], reward) for task, reward in rewards.items()}
    return found | {"resume_same": len(ends["resume"] & ends["undisturbed"])}
