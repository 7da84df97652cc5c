"""All that `import rollcage` offers. Every other module is private."""

from rollcage.errors import AccessDenied, InvalidSpec, RollcageError, Unreachable
from rollcage.reports.analysis.stopping import Advice
from rollcage.rules.batch.groups import TaskCut
from rollcage.rules.check.soundness import Soundness, TaskCheck, Trial
from rollcage.sdk.blocking import (
    Client,
    Process,
    Run,
    Sandbox,
    Shell,
    Step,
    Stream,
    Tunnel,
    Verifier,
)
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.errors import (
    FileNotFound,
    IsADirectory,
    LimitExceeded,
    NotADirectory,
    PermissionDenied,
    SandboxError,
    SandboxLost,
    StartFailed,
    UnsafeArchive,
)
from rollcage.sdk.options import (
    BatchOptions,
    CheckpointSpec,
    EpisodeOptions,
    NetworkSpec,
    ResourcesSpec,
    RewardSpec,
    SandboxOptions,
    StartFrom,
    StreamOptions,
    TaskSpec,
)
from rollcage.sdk.outcomes import (
    AttemptStatus,
    ExecResult,
    GraderTests,
    Group,
    Outcome,
    Output,
    Reason,
    Result,
    StreamGroup,
)
from rollcage.sdk.sandbox.commands import AsyncProcess, ExecOptions
from rollcage.sdk.sandbox.ports import AsyncTunnel
from rollcage.sdk.sandbox.sandbox import AsyncSandbox
from rollcage.sdk.sandbox.shell import AsyncShell
from rollcage.sdk.training.check import CheckReport
from rollcage.sdk.training.run import AsyncRun
from rollcage.sdk.training.step import AsyncStep
from rollcage.sdk.training.stream import AsyncStream
from rollcage.sdk.verifier import AsyncVerifier

__all__ = [
    "AccessDenied", "Advice", "AsyncClient", "AsyncProcess", "AsyncRun", "AsyncSandbox",
    "AsyncShell", "AsyncStep", "AsyncStream", "AsyncTunnel", "AsyncVerifier", "AttemptStatus",
    "BatchOptions", "CheckReport", "CheckpointSpec", "Client", "EpisodeOptions", "ExecOptions",
    "ExecResult", "FileNotFound", "GraderTests", "Group", "InvalidSpec", "IsADirectory",
    "LimitExceeded", "NetworkSpec", "NotADirectory", "Outcome", "Output", "PermissionDenied",
    "Process", "Reason", "ResourcesSpec", "Result", "RewardSpec", "RollcageError", "Run", "Sandbox",
    "SandboxError", "SandboxLost", "SandboxOptions", "Shell", "Soundness", "StartFailed",
    "StartFrom", "Step", "Stream", "StreamGroup", "StreamOptions", "TaskCheck", "TaskCut",
    "TaskSpec", "Trial", "Tunnel", "Unreachable", "UnsafeArchive", "Verifier",
]  # fmt: skip
