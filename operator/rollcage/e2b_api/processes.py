"""E2B's process service, as the agent's live commands. The agent finds one by its process id."""

import base64
import os
import signal
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Base64Bytes, Field

from rollcage.agent_client.agent import Agent, Chunk, Started, Stream
from rollcage.api.agent import CommandReport, CommandSpec, LiveCommand, WindowSize
from rollcage.api.base import Json
from rollcage.e2b_api import bodies, connect, refusals
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.files import user_of
from rollcage.e2b_api.refusals import Refusal
from rollcage.e2b_api.sandbox import Sandbox
from rollcage.e2b_api.tenants import TENANTS
from rollcage.errors import RollcageError
from rollcage.integrations.driven import KILLED
from rollcage.sdk.errors import SandboxError, SandboxLost

routes = web.RouteTableDef()
Cells = Annotated[int, Field(ge=1, le=65535)]

_SERVICE = "/process.Process"


class Size(Body):
    rows: Cells
    cols: Cells


class Terminal(Body):
    size: Size

    @property
    def window(self) -> WindowSize:
        return WindowSize(rows=self.size.rows, columns=self.size.cols)


class Program(Body):
    cmd: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str | None = None


class Start(Body):
    process: Program
    pty: Terminal | None = None
    stdin: bool = True


class Selector(Body):
    pid: int = 0


class OnProcess(Body):
    process: Selector


class Update(OnProcess):
    pty: Terminal


class Signal(OnProcess):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 9, 15]


class Input(Body):
    stdin: Base64Bytes = b""
    pty: Base64Bytes = b""


class Data(Body):
    input: Input


class SendInput(OnProcess, Data):
    pass


class InputEvent(Body):
    start: OnProcess | None = None
    data: Data | None = None


class Events:
    """A command's course, as the client hears of it."""

    def __init__(self, request: web.Request) -> None:
        self._reply, self._has_started = connect.Reply(request), False

    async def of(self, work: Callable[[], Awaitable[CommandReport]]) -> web.StreamResponse:
        try:
            return await self._reply.end(_event("end", **_ending(await work())))
        except SandboxLost as loss:
            return await self._after(loss)
        except RollcageError as error:
            if isinstance(error, Refusal) and error.status == 401:
                raise  # as a status too, for whoever reads no stream
            return await self._reply.end(failure=refusals.of(error))

    async def follow(
        self, sandbox: Sandbox, command_id: str, spec: CommandSpec, offsets: dict[Stream, int]
    ) -> CommandReport:
        async def on_frame(frame: Started | Chunk | None) -> None:
            if isinstance(frame, Chunk):
                await self._reply.send(
                    _output("pty" if spec.terminal else frame.stream, frame.data)
                )
            elif frame and not self._has_started:
                self._has_started = True
                await self._reply.send(_event("start", pid=frame.pid))
            elif self._has_started:
                await self._reply.send(_event("keepalive"))

        async with sandbox.attempt.agent() as agent:
            report = await agent.frames(command_id, spec, offsets, on_frame)
        if report.interrupted:
            await sandbox.attempt.raise_ended()
        return report

    async def _after(self, loss: SandboxLost) -> web.StreamResponse:
        if refusals.is_policys_doing(loss):  # as if the command alone had been killed
            start = [] if self._has_started else [_event("start", pid=0)]
            end = _event("end", exitCode=KILLED, status="sandbox ended", error=str(loss))
            return await self._reply.end(*start, _output("stderr", f"{loss}\n".encode()), end)
        return await self._reply.end(failure=refusals.lost(loss))


def _event(kind: str, **fields: object) -> Json:
    return {"event": {kind: fields}}


def _output(stream: str, data: bytes) -> Json:
    return _event("data", **{stream: base64.b64encode(data).decode()})


def _ending(report: CommandReport) -> Json:
    if report.start_error:
        raise Refusal(400, f"The command could not start: {report.start_error}")
    if report.timed_out:
        raise Refusal(504, "The command was killed at its time-out")
    if number := signal.SIGKILL if report.cancelled else report.signal:
        status = f"signal: {'killed' if number == signal.SIGKILL else int(number)}"
        return {"exitCode": -1, "status": status, "error": status}
    status = f"exit status {report.exit_code}"
    error = {"error": status} if report.exit_code else {}
    return {"exitCode": report.exit_code, "exited": True, "status": status, **error}


@routes.post(f"{_SERVICE}/Start")
async def start(request: web.Request) -> web.StreamResponse:
    events = Events(request)

    async def run() -> CommandReport:
        sandbox = await request.app[TENANTS].sandbox_of(request)
        asked, user = await connect.first_message(Start, request), user_of(request, sandbox)
        await sandbox.hide_secrets(asked.process.envs)
        spec = CommandSpec(
            live=True,
            argv=[asked.process.cmd, *asked.process.args],
            env=asked.process.envs,
            cwd=await sandbox.resolve(asked.process.cwd, user),
            user=user,
            terminal=asked.pty and asked.pty.window,
            separate=not asked.pty,
            stdin_follows=asked.stdin or bool(asked.pty),
            timeout_seconds=connect.timeout_seconds(request),
        )
        return await events.follow(sandbox, os.urandom(12).hex(), spec, {"stdout": 0, "stderr": 0})

    return await events.of(run)


@routes.post(f"{_SERVICE}/Connect")
async def attach(request: web.Request) -> web.StreamResponse:
    events = Events(request)

    async def run() -> CommandReport:
        sandbox = await request.app[TENANTS].sandbox_of(request)
        asked = await connect.first_message(OnProcess, request)
        async with sandbox.attempt.agent() as agent:
            found = await _find(agent, asked)
        # Its id is known, so the agent starts nothing.
        window = WindowSize(rows=1, columns=1) if found.terminal else None
        spec = CommandSpec(argv=found.argv[:1], terminal=window, stdin_follows=True)
        offsets: dict[Stream, int] = {"stdout": found.stdout_bytes, "stderr": found.stderr_bytes}
        return await events.follow(sandbox, found.id, spec, offsets)

    return await events.of(run)


@routes.post(f"{_SERVICE}/List")
async def list_running(request: web.Request) -> web.Response:
    def described(each: LiveCommand) -> Json:
        config = {"cmd": each.argv[0], "args": each.argv[1:], "envs": each.env, "cwd": each.cwd}
        return {"pid": each.pid, "config": config}

    async with (await request.app[TENANTS].sandbox_of(request)).attempt.agent() as agent:
        return web.json_response({"processes": list(map(described, await agent.live_commands()))})


@routes.post(f"{_SERVICE}/Update")
async def resize(request: web.Request) -> web.Response:
    async with (await request.app[TENANTS].sandbox_of(request)).attempt.agent() as agent:
        asked = await bodies.read(Update, request)
        await agent.resize((await _find(agent, asked)).id, asked.pty.window)
    return web.json_response({})


@routes.post(f"{_SERVICE}/SendSignal")
async def send_signal(request: web.Request) -> web.Response:
    sandbox = await request.app[TENANTS].sandbox_of(request)
    async with sandbox.attempt.agent() as agent:
        found = await _find(agent, asked := await bodies.read(Signal, request))
        if asked.signal in ("SIGNAL_SIGKILL", signal.SIGKILL):
            await agent.stop(found.id)
        else:
            await sandbox.box.exec(f"kill {found.pid}", user=found.user or None, cwd="/")
    return web.json_response({})


@routes.post(f"{_SERVICE}/SendInput")
async def send_input(request: web.Request) -> web.Response:
    async with (await request.app[TENANTS].sandbox_of(request)).attempt.agent() as agent:
        asked = await bodies.read(SendInput, request)
        await _feed(agent, await _find(agent, asked), asked.input)
    return web.json_response({})


@routes.post(f"{_SERVICE}/StreamInput")
async def stream_input(request: web.Request) -> web.StreamResponse:
    sandbox, reply = await request.app[TENANTS].sandbox_of(request), connect.Reply(request)
    try:
        async with sandbox.attempt.agent() as agent:
            found = None
            async for event in connect.messages(InputEvent, request):
                found = await _find(agent, event.start) if event.start else found
                if found is None:
                    raise Refusal(400, "The stream must first name its process.")
                if event.data:
                    await _feed(agent, found, event.data.input)
    except RollcageError as error:
        return await reply.end(failure=refusals.of(error))
    return await reply.end({})


@routes.post(f"{_SERVICE}/CloseStdin")
async def close_stdin(request: web.Request) -> web.Response:
    async with (await request.app[TENANTS].sandbox_of(request)).attempt.agent() as agent:
        found = await _find(agent, await bodies.read(OnProcess, request))
        if found.terminal:
            raise Refusal(400, "A terminal's input cannot be closed. Send Ctrl-D, 0x04.")
        await agent.append_stdin(found.id, b"", last=True)
    return web.json_response({})


async def _find(agent: Agent, asked: OnProcess) -> LiveCommand:
    for each in await agent.live_commands():
        if each.pid == asked.process.pid:
            return each
    raise Refusal(404, f"No command with the pid {asked.process.pid} is running.")


async def _feed(agent: Agent, command: LiveCommand, given: Input) -> None:
    if not command.takes_input:
        raise SandboxError("The command's input is closed, or it was not run with stdin=True.")
    await agent.append_stdin(command.id, given.stdin + given.pty)
