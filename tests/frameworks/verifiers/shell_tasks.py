"""A verifiers environment. Each prompt is the line that the scripted model runs."""

import verifiers.v1 as vf

__all__ = ["ShellTaskset"]

LINES = ["echo 42 >answer", "echo 41 >answer", "touch /tmp/waiting; sleep 600", "tail /dev/zero"]


class ShellTask(vf.Task[vf.TaskData]):
    @vf.reward(weight=1.0)
    async def is_right(self, runtime: vf.Runtime) -> float:
        return float((await runtime.run(["grep", "-qx", "42", "answer"], {})).exit_code == 0)


class ShellTaskset(vf.Taskset[ShellTask, vf.TasksetConfig]):
    def load(self) -> list[ShellTask]:
        return [ShellTask(vf.TaskData(prompt=line), self.config.task) for line in LINES]
