"""Makes the episode for a new sandbox, and hands it over once its template is ready."""

import asyncio
import hashlib
import secrets
import shlex
from typing import Annotated, Any

from pydantic import Field

from rollcage.api import names
from rollcage.api.agent import POLICY, CommandSpec
from rollcage.api.base import Json
from rollcage.api.sandbox.commands import Env
from rollcage.api.settings import Settings
from rollcage.e2b_api import dockerfile, templates
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.network import Rules
from rollcage.e2b_api.refusals import Refusal
from rollcage.e2b_api.sandbox import Note, Sandbox, timeout_annotation
from rollcage.e2b_api.templates import Cores, Mebibytes, Template
from rollcage.e2b_api.tenants import Caller, id_prefix
from rollcage.errors import InvalidSpec
from rollcage.integrations import driven
from rollcage.kube import kinds
from rollcage.sdk._internal import specs
from rollcage.sdk.client import wait_until_running
from rollcage.sdk.errors import SandboxLost

Timeout = Annotated[int, Field(ge=0, le=driven.BUDGET_SECONDS)]

MAX_SANDBOXES = 4096
USUAL_TIMEOUT = 300
_MAX_NOTE_BYTES = 32 << 10
_READY_SECONDS = 300
# In the metadata. The second is Harbor's.
_NAMES_OF_A_TASK = ("task_id", "environment_name")
_START_ID = "start"
# The client asks again after a 502 or a 503, which mends none of these.
_STATUS_BY_REASON = {"ImagePull": 404, "InvalidSpec": 400, "Forbidden": 403, "SpendLimit": 403}


class NetworkAtCreation(Rules):
    allow_public_traffic: bool | None = None


class NewSandbox(Body):
    template: Annotated[str, Field(alias="templateID", min_length=1, max_length=512)]
    timeout: Timeout = USUAL_TIMEOUT
    metadata: dict[str, str] | None = None
    env_vars: Env | None = None
    cpu_count: Cores | None = None
    memory_mb: Mebibytes | None = Field(default=None, alias="memoryMB")
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")
    network: NetworkAtCreation = NetworkAtCreation()
    # Each sandbox needs its token, whatever this says.
    secure: bool | None = None
    # Only about how to pause.
    auto_pause_memory: bool | None = None


async def create(
    caller: Caller, asked: NewSandbox, once: str | None, settings: Settings
) -> Sandbox:
    """A request that repeats an earlier one's `once` gets the same sandbox."""
    tenant, connection = caller.tenant, caller.tenant.connection
    if len(await tenant.episodes()) >= MAX_SANDBOXES:
        # By these words Harbor knows to wait for room.
        raise Refusal(429, f"The maximum number of concurrent sandboxes is {MAX_SANDBOXES}.")
    template = await templates.find(tenant, asked.template, settings)
    spec = episode_spec(asked, template, caller.key.run, settings)
    unique = hashlib.sha256(f"{caller.key.sha256}/{once or secrets.token_hex()}".encode())
    name = id_prefix(tenant.namespace) + unique.hexdigest()[:24]
    try:
        episode = await connection.create(kinds.EPISODE, name, spec, True, _marks(asked, template))
    except InvalidSpec:
        if (earlier := await connection.get(kinds.EPISODE, name)) is None:
            raise
        episode = earlier
    connection.episodes.put(episode)
    try:
        await wait_until_running(connection, episode)
        sandbox = await tenant.sandbox(name)
        await _prepare(sandbox, template, asked)
    except BaseException as error:
        connection.finish_before_closing(
            connection.cancel(episode, "it was not handed to its client")
        )
        if isinstance(error, SandboxLost):
            what = f"No sandbox of {asked.template} started"
            if not template and error.reason == "ImagePull":
                what = f"This namespace has no template {asked.template}, and it is no image either"
            raise Refusal(_STATUS_BY_REASON.get(error.reason, 500), f"{what}. {error}") from None
        raise
    return sandbox


def episode_spec(
    asked: NewSandbox, template: Template | None, run: str, settings: Settings
) -> Json:
    own = settings.e2b.sandbox
    rules = asked.network.model_copy(update={"allow_internet_access": asked.allow_internet_access})
    cores = asked.cpu_count or (template and template.cpu_count)
    mebibytes = asked.memory_mb or (template and template.memory_mb)
    resources = {"cpu": cores and str(cores), "memory": mebibytes and f"{mebibytes}Mi"}
    fields: dict[str, Any] = driven.Settings(sandbox=own).spec(
        next(filter(None, map((asked.metadata or {}).get, _NAMES_OF_A_TASK)), asked.template),
        run=run,
        image=template.image if template else asked.template,
        # So that a request can name any user. It does not make root the one who acts.
        user=template and "root",
        setup=template and dockerfile.SETUP,
        resources=resources | (own.get("resources") or {}),
        network={
            "egress": [each.to_json() for each in rules.egress(settings)],
            "adjustable": bool(settings.proxy_name) or None,
        },
    )
    return specs.episode_spec(fields).to_json()


def _marks(asked: NewSandbox, template: Template | None) -> Json:
    note = Note(
        template=asked.template,
        metadata=asked.metadata or {},
        user=template and template.user,
        workdir=template and template.workdir,
        has_public_ports=asked.network.allow_public_traffic is not False,
    ).model_dump_json(by_alias=True, exclude_none=True)
    if len(note.encode()) > _MAX_NOTE_BYTES:
        raise Refusal(413, f"metadata may have {_MAX_NOTE_BYTES >> 10} KiB.")
    # Until its client has it. If this process dies first, nobody would ever kill it.
    timeout = timeout_annotation(2 * _READY_SECONDS)
    return {"annotations": {names.E2B_ANNOTATION: note, names.TIMEOUT_ANNOTATION: timeout}}


async def _prepare(sandbox: Sandbox, template: Template | None, asked: NewSandbox) -> None:
    if env := asked.env_vars:  # to the agent alone, since an episode's spec is widely read
        await sandbox.hide_secrets(env)
        async with sandbox.attempt.agent() as agent:
            await agent.add_variables(POLICY, env)
    if template and template.ready_command:
        await _start(sandbox, template)
    await sandbox.set_timeout(asked.timeout)


async def _start(sandbox: Sandbox, template: Template) -> None:
    """E2B does this once, and keeps the memory. Here it is done in each sandbox."""
    user, cwd = template.user, await sandbox.resolve(None, template.user)
    start = CommandSpec(argv=dockerfile.in_bash(template.start_command or ":"), user=user, cwd=cwd)
    check = shlex.join(dockerfile.in_bash(template.ready_command or ":"))
    async with sandbox.attempt.agent() as agent:
        await agent.start(_START_ID, start)
    waiting = f"until {check}; do sleep 0.5; done"
    process = await sandbox.box.start(waiting, user=user, cwd=cwd, timeout=_READY_SECONDS)
    ready = asyncio.ensure_future(process.wait())
    try:
        while not (await asyncio.wait([ready], timeout=1))[0]:
            await _check_start(sandbox)
    finally:
        ready.cancel()
    await _check_start(sandbox)
    if ready.result().exit_code != 0:
        raise Refusal(500, f"The template's ready command did not pass in {_READY_SECONDS} s.")


async def _check_start(sandbox: Sandbox) -> None:
    async with sandbox.attempt.agent() as agent:
        report = await agent.report(_START_ID)
    if report and report.ended and report.exit_code:
        said = report.start_error or driven.text(report.output)
        raise Refusal(500, f"The template's start command exited with {report.exit_code}: {said}")
