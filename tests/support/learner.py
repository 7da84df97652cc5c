"""A very small trainer. Its policy is a table, which learns what to do with a list of numbers."""

import math
import random

from rollcage.kube import kinds
from tests.support import faults
from tests.support.lab import BUSYBOX

HTML_TASK = '<img src=x onerror="document.title=1"></title></svg><script>1</script>'
TASKS = {"largest": "30", "smallest": "4", "count": "3", HTML_TASK: "12"}
ACTIONS = ("sort -n n | tail -1", "sort -n n | head -1", "wc -l <n", "head -1 n")
_LEARNING_RATE = 1.5
_SLOW_SHARE = 0.05


class Learner:
    def __init__(self, lab, client, name, seed):
        self._lab, self._client, self._seed = lab, client, seed
        self.run = client.run(name)
        self._weights = {task: [0.0] * len(ACTIONS) for task in TASKS}

    async def train(self, steps, rollouts=3, evaluate_every=2, preempt_at=None):
        await self.run.describe(code_version="learner-1", seed=self._seed, variant="table")
        for step in range(steps):
            groups = await self._roll_out(step, rollouts, preempts=step == preempt_at)
            for task, tried in groups.items():
                mean = sum(reward for _, reward in tried) / max(len(tried), 1)
                for action, reward in tried:
                    self._weights[task][action] += _LEARNING_RATE * (reward - mean)
            await self.run.log(step=step, updates=1)
            if step % evaluate_every == 0:
                await self._roll_out(step, rollouts, evaluation=True)

    async def _roll_out(self, step, rollouts, preempts=False, evaluation=None):
        chosen = {}

        async def policy(box):
            draws = random.Random(box.seed)
            weights = [math.exp(weight) for weight in self._weights[box.task]]
            (action,) = draws.choices(range(len(ACTIONS)), weights)
            chosen[box.task, box.rollout] = action
            await box.exec(f"sleep {7 if draws.random() < _SLOW_SHARE else 1 + draws.random()}")
            if preempts and (box.task, box.rollout, box.attempt) == ("count", 0, 0):
                await self._preempt(box)
            await box.exec(f"({ACTIONS[action]}) >answer")

        batch = await self._client.batch(
            [{"id": task, "env": {"WANTED": wanted}} for task, wanted in TASKS.items()],
            run=self.run.name,
            step=step,
            seed=self._seed,
            evaluation=evaluation,
            rollouts_per_task=rollouts,
            ttl_seconds_after_finished=0,
            image=BUSYBOX,
            runtime_class_name=self._lab.runtime,
            setup="printf '12\\n30\\n4\\n' >n",
            reward={"command": '[ "$(cat answer)" = "$WANTED" ]'},
        )
        return {
            group.task: [
                (chosen[group.task, result.rollout], result.reward)
                for result in group.results
                if result.trainable
            ]
            async for group in batch.run(policy)
        }

    async def _preempt(self, box):
        kube, namespace = self._lab.kube, self._lab.namespace
        episode = await kube.get(kinds.EPISODE, namespace, box.name)
        pod = await kube.get(kinds.POD, namespace, episode["status"]["attempts"][-1]["pod"])
        await faults.preempt(kube, pod)
        await box.exec("sleep 3600")
