"""The agent's wire format. All that comes back from a sandbox is untrusted."""

from typing import Annotated, Literal

from pydantic import Base64Bytes, Field

from rollcage.api.base import Model

# Fixed ids, so that whoever asks for one of these again attaches to it.
SETUP, POLICY, REWARD = "setup", "policy", "reward"
# Never run. It is cancelled, which the agent remembers, before a checkpoint is restored.
RESTORE = "restore"
# The same, before another sandbox's setup is copied in.
COPY = "copy"


class Need(Model):
    """Something without which the grader cannot run: a shell, a program, a path or a module."""

    shell: bool = False
    program: str | None = None
    path: str | None = None
    module: str | None = None
    python: str | None = None
    # A script that the shell must be able to parse.
    syntax: str | None = None
    # Otherwise it is looked for again once the grader has ended.
    now: bool = False
    problem: str


class Baseline(Model):
    env: dict[str, str]
    needs: list[Need]
    programs: list[str]
    judges: list[str]
    scripts: list[str]
    variable: str
    had_setup: bool


class Survey(Model):
    """Of all that has changed in a sandbox's files."""

    digest: str
    bytes: Annotated[int, Field(ge=0)]
    # A digest of each of the first ones.
    files: dict[str, str] = {}


class Grading(Model):
    files: list[str]
    result_path: str | None = None
    report: str | None = None


class GradingReport(Model):
    evidence: str
    tools_changed: bool = False
    rigged: str | None = None
    broken: str | None = None


class WindowSize(Model):
    rows: Annotated[int, Field(ge=1, le=65535)]
    columns: Annotated[int, Field(ge=1, le=65535)]


class CommandSpec(Model):
    argv: list[str] | None = None
    script: str | None = None
    shell: str | None = None
    label: str | None = None
    # No process: it stands for a trainer's work from outside, and holds the budget.
    driven: bool | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    user: str | None = None
    stdin: str | None = None
    stdin_follows: bool | None = None
    terminal: WindowSize | None = None
    service: str | None = None
    separate: bool | None = None
    output_limit: int | None = None
    live: bool | None = None
    timeout_seconds: float = 0
    stall_seconds: float | None = None
    kill_all_after: bool = False
    result_variable: str | None = None
    grading: Grading | None = None


class LiveCommand(Model):
    id: Annotated[str, Field(pattern=r"^[-\w]{1,64}$")]
    pid: int
    argv: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str] = {}
    cwd: str
    user: str
    terminal: bool
    takes_input: bool
    stdout_bytes: int
    stderr_bytes: int


class Entry(Model):
    """A path. That of a symlink has its target's kind, unless the link is broken."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int
    mode: int
    permissions: str
    owner: str
    group: str
    modified_at: str
    target: str | None = None


class Folders(Model):
    home: str
    workdir: str


class Secrets(Model):
    """Values that the agent takes out of all that it logs and records."""

    values: list[Base64Bytes] = []
    # Names, whose values the agent finds in its own environment.
    variables: list[str] = []
    # The grader's, which the agent tells nobody.
    private: bool = False


class CommandReport(Model):
    ended: bool
    start_error: str | None = None
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0
    signal: int | None = None
    timed_out: bool = False
    out_of_memory: bool = False
    cancelled: bool = False
    interrupted: bool = False
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    seconds: float = 0
    actions: Annotated[int, Field(ge=0, le=2**53)] | None = None
    output: Base64Bytes = b""
    result: str | None = None
    result_error: str | None = None
    grading: GradingReport | None = None
