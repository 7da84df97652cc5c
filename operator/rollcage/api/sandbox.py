"""The spec of a sandbox: what runs in it, with what limits, and how it is scored."""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from rollcage.api.base import FreeForm, Model, ObjectName, rule, with_rules
from rollcage.api.checkpoints import Checkpoint, StartFrom
from rollcage.api.files import FilePath, Files, FileSources
from rollcage.api.globs import Glob
from rollcage.api.network import Network
from rollcage.api.quantities import Bytes, Cpu

MAX_SECONDS = 7 * 24 * 3600
DEFAULT_REWARD_SECONDS = 60
_FRESH_NEEDS_COMMAND = "fresh is for a command, not a verifier"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a process cannot be given a NUL character")
    return text


def _check_variable(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError(f"{name!r} cannot be the name of a variable")
    return name


Text = Annotated[str, AfterValidator(_without_nul)]
Variable = Annotated[str, AfterValidator(_check_variable)]
Env = dict[Variable, Text]
Argv = Annotated[list[Text], Field(min_length=1)]
Image = Annotated[str, Field(min_length=1, max_length=1024)]
Seconds = Annotated[int, Field(ge=1, le=MAX_SECONDS)]
Ttl = Annotated[int, Field(ge=0, le=2**31 - 1)]
Globs = Annotated[list[Glob], Field(max_length=64)]
GpuCount = Annotated[int, Field(ge=0, le=64)]


class OnBudgetExceeded(StrEnum):
    EXCLUDE = "Exclude"
    SCORE = "Score"
    FAIL = "Fail"


class Capacity(StrEnum):
    SPOT = "Spot"
    ON_DEMAND = "OnDemand"
    SPOT_THEN_ON_DEMAND = "SpotThenOnDemand"


class InputFormat(StrEnum):
    TEXT = "Text"
    MESSAGES = "Messages"


class Resources(Model):
    cpu: Cpu | None = None
    """Cores to request. The limit is this or the chart's `sandbox.cpuLimit`, if that is more."""
    memory: Bytes | None = None
    """Memory, as request and limit. The chart's default if omitted."""
    disk: Bytes | None = None
    """Writable disk, as request and limit. The chart's default if omitted."""
    gpu: GpuCount = 0
    """Whole NVIDIA GPUs. With 0, none is visible, whatever the image's variables say."""


class SecretKey(Model):
    name: ObjectName
    """A Secret in the same namespace, labelled rollcage.dev/sandbox-secret=true."""
    key: Annotated[str, Field(min_length=1, max_length=253)]
    """The key that holds the value."""


class VerifierReward(Model):
    pool: ObjectName
    """A GPUVerifierPool in the same namespace."""
    input_file: FilePath
    """The file that the policy writes for it: UTF-8 text, 1 MiB at most."""
    format: InputFormat = InputFormat.TEXT
    """Messages: the file is a JSON list of {role, content}, for the model's chat template."""
    wait_seconds: Seconds = 300
    """How long the pool may stay unavailable before the episode is ScoringFailed."""


class Fresh(Model):
    carry: Annotated[Globs, Field(min_length=1)]
    """Paths or globs to copy from the policy's sandbox: 64 MiB at most. ** crosses folders."""
    exclude: Globs | None = None
    """What to leave behind. A glob with no / matches at any depth, as conftest.py does."""
    pool: ObjectName | None = None
    """A GPUVerifierPool with mode Exclusive: the grader is a job there, with a GPU to itself."""


class Reward(Model):
    """How an episode is scored: by a command, in its own sandbox or a new one, or by a verifier."""

    # No field has a default, so that a task's reward overrides only what it names.
    model_config = with_rules(
        rule("!(has(self.command) && has(self.verifier))", "give one of command and verifier"),
        rule("!(has(self.fresh) && has(self.verifier))", _FRESH_NEEDS_COMMAND),
    )

    files: Files | None = None
    """Files by path, such as the tests. They are absent until the policy has ended."""
    files_from: FileSources | None = None
    """More such files, from ConfigMaps and Secrets."""
    command: Argv | None = None
    """The grader. Its reward is the number, or JSON with `reward`, that it writes to
    $ROLLCAGE_REWARD_FILE. If it writes nothing, exit status 0 gives 1 and any other gives 0."""
    timeout_seconds: Seconds | None = None
    """How long the grader may run. 60 if omitted. Where the chart overcommits CPU, time in which
    the sandbox is starved is not counted, up to the budget that the policy left."""
    keep_processes: bool | None = None
    """Leave background processes running for the grader. Otherwise all are killed first."""
    fresh: Fresh | None = None
    """Run the grader in a new sandbox of the same spec, which gets nothing else of the policy's."""
    verifier: VerifierReward | None = None
    """Score a file on a GPUVerifierPool instead."""

    @property
    def command_seconds(self) -> int:
        return self.timeout_seconds or DEFAULT_REWARD_SECONDS


class Workload(Model):
    """The part of a sandbox that a task can override."""

    image: Image | None = None
    """The task's image, unmodified. It keeps its ENV, WORKDIR and USER."""
    env: Env | None = None
    """Variables for setup, the policy and the grader."""
    secret_env: dict[Variable, SecretKey] | None = None
    """Variables whose values come from Secrets."""
    files: Files | None = None
    """Files by path, written before setup: a string, {base64, mode} or {text, mode}."""
    files_from: FileSources | None = None
    """More files, from ConfigMaps and Secrets."""
    setup: Argv | None = None
    """Runs before the budget starts. If it fails, the episode is StartFailed."""
    command: Argv | None = None
    """The policy. The episode is scored when it ends, whatever its exit status. If omitted, a
    trainer drives the sandbox through the SDK."""
    reward: Reward | None = None
    """How the episode is scored. Without it, an episode is Completed with no number."""
    start_from: StartFrom | None = None
    """A fork: before `files` and `setup`, it gets those of another episode's checkpoint."""


class SandboxSpec(Workload):
    runtime_class_name: ObjectName | None = None
    """The isolation to run under. The chart's default (gvisor) if omitted; there is no
    fall-back."""
    entrypoint: bool | None = None
    """Run the image's own ENTRYPOINT and CMD, as PID 1. The sandbox lives as long as they do."""
    agent_in_image: bool | None = None
    """The image has the agent at /.rollcage/agent, so no init container is needed."""
    artifacts: Globs | None = None
    """Paths or globs to keep in the results store when the episode ends: 64 MiB at most."""
    checkpoint: Checkpoint | None = None
    """What to save as the policy goes, so that a restart resumes instead of beginning again."""
    resources: Resources = Resources()
    """What the sandbox is given."""
    network: Network | None = None
    """What the sandbox can reach. Nothing, if omitted."""
    budget_seconds: Seconds = 600
    """How long the policy may run. Scheduling, pulls and setup are not counted."""
    on_budget_exceeded: OnBudgetExceeded = OnBudgetExceeded.EXCLUDE
    """Exclude: no reward, not trainable. Score: grade what is there. Fail: `failureReward`."""
    start_timeout_seconds: Seconds = 300
    """How long scheduling, pulls and setup may take for each attempt. Time spent waiting for
    quota, for its turn to start, behind a scheduling gate, or for room while its batch is held,
    is not counted."""
    max_restarts: Annotated[int, Field(ge=0, le=20)] = 3
    """How often the episode starts again after the cluster took its pod away."""
    failure_reward: float = 0
    """The reward of a PolicyFailed episode."""
    capacity: Capacity | None = None
    """Which nodes to use, by the chart's selectors. SpotThenOnDemand moves after a preemption."""
    disruption_budget: bool | None = None
    """Make drains wait for the episode. The chart's default (false) if omitted."""
    pod_template: FreeForm | None = None
    """{metadata, spec}, merged into the pod last: nodeSelector, tolerations, volumes and so on.
    Fields that would weaken the sandbox are refused."""


def what_is_missing(workload: Workload) -> str | None:
    """What keeps a workload from running, once template and task have been merged."""
    if workload.image is None:
        return "image is required"
    if workload.reward and bool(workload.reward.command) == bool(workload.reward.verifier):
        return "reward needs one of command and verifier"
    if workload.reward and workload.reward.fresh and workload.reward.verifier:
        return f"reward.{_FRESH_NEEDS_COMMAND}"
    return None
