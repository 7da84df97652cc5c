"""The routes of one agent."""

import asyncio
import base64
import io
import ipaddress
import itertools
import json
import math
import os
import re
import struct
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any, Literal, NamedTuple, Self, TypeVar

import aiohttp
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from rollcage.agent_client.archives import MAX_ENTRIES
from rollcage.agent_client.link import (
    CHUNK_BYTES,
    Link,
    Reader,
    Refused,
    copy_body,
    read_body,
    refusal,
)
from rollcage.api.agent import (
    Baseline,
    CommandReport,
    CommandSpec,
    Entry,
    Folders,
    LiveCommand,
    Secrets,
    Survey,
    WindowSize,
)
from rollcage.api.base import Model
from rollcage.api.names import AGENT_PORT
from rollcage.api.sandbox.files import DEFAULT_MODE
from rollcage.clock import monotonic

T = TypeVar("T")
Stream = Literal["stdout", "stderr"]

DURING_HEADER = "X-Rollcage-During"
MODE_HEADER = "X-Rollcage-Mode"
# Also how stale the last output can be when a node dies without notice.
_POLL_SECONDS = 10
# With thousands of sandboxes, each is asked less often. An end is still heard at once.
_POLLS_A_SECOND = 100
_MAX_POLL_SECONDS = 55
# The agent may spend 10 s killing what a command left. Past this, its own timer is not believed.
_OVERRUN_SLACK_SECONDS = 20
# The agent's limit is on contents. The names of 100,000 entries come on top.
_SNAPSHOT_OVERHEAD_BYTES = 32 << 20
# The same for a plain tar, in which each entry has its headers and its padding.
_ENTRY_OVERHEAD_BYTES = 2560
_MAX_JOURNAL_LINE_BYTES = 1 << 20
_MAX_SECRETS_BYTES = 16 << 20
_MAX_LISTING_BYTES = 32 << 20
# A frame's kind, its offset in its stream, and its length.
_FRAME = struct.Struct(">BQI")
_STREAMS: dict[int, Stream] = {1: "stdout", 2: "stderr"}
_LAST_FRAME, _STARTED_FRAME = 3, 4
_GAP = "some of the command's output was dropped, since nobody read it in time"
_LIVE_COMMANDS, _ENTRIES = TypeAdapter(list[LiveCommand]), TypeAdapter(list[Entry])
_FOLDERS, _SECRETS = TypeAdapter(Folders), TypeAdapter(Secrets)
_REPORT, _SURVEY = TypeAdapter(CommandReport), TypeAdapter(Survey)


class Started(NamedTuple):
    pid: int


class Chunk(NamedTuple):
    stream: Stream
    data: bytes


def pod_url(address: str) -> URL:
    return URL.build(scheme="http", host=address, port=AGENT_PORT)


class Agent:
    _waiting = 0

    def __init__(self, link: Link) -> None:
        self.link = link

    @classmethod
    def at(cls, session: aiohttp.ClientSession, address: str, token: str) -> Self:
        return cls(Link(session, pod_url(address)).below("v1", token))

    def with_patience(self, seconds: float) -> Self:
        """The same agent, which is Unreachable once it has failed for that long."""
        return type(self)(replace(self.link, patience=seconds))

    def during(self, command_id: str) -> Self:
        """The same agent, refusing everything once that command has ended."""
        headers = {**self.link.headers, DURING_HEADER: command_id}
        return type(self)(replace(self.link, headers=headers))

    async def start(self, command_id: str, spec: CommandSpec) -> CommandReport:
        """Only reports, if a command with this id was ever started."""
        return _parse(await self.link.fetch("PUT", f"commands/{command_id}", body=_encode(spec)))

    async def stop(self, command_id: str) -> CommandReport:
        return _parse(await self.link.fetch("DELETE", f"commands/{command_id}"))

    async def report(self, command_id: str, wait: int = 0) -> CommandReport | None:
        try:
            params = {"wait": wait}
            return _parse(await self.link.fetch("GET", f"commands/{command_id}", params=params))
        except Refused as error:
            if error.code == "NotFound":
                return None
            raise

    async def wait(
        self, command_id: str, timeout: float, on_output: Callable[[bytes], None]
    ) -> CommandReport:
        overdue_at = monotonic() + timeout + _OVERRUN_SLACK_SECONDS
        while True:
            asked_at = monotonic()
            Agent._waiting += 1
            try:
                seconds = max(_POLL_SECONDS, Agent._waiting // _POLLS_A_SECOND)
                report = await self.report(command_id, min(seconds, _MAX_POLL_SECONDS))
            finally:
                Agent._waiting -= 1
            if report is None:
                raise Refused("BadReply", f"the agent has forgotten the command {command_id}")
            on_output(report.output)
            if report.ended:
                return report
            if asked_at > overdue_at:
                return report.replace(ended=True, timed_out=True, exit_code=137)
            await asyncio.sleep(asked_at + 1 - monotonic())

    async def follow(
        self, command_id: str, spec: CommandSpec, on_output: Callable[[Stream, bytes], None]
    ) -> CommandReport:
        """Runs the command once, and hands over each retained byte once, over any connections."""
        offsets = dict.fromkeys(_STREAMS.values(), 0)
        room = dict.fromkeys(offsets, spec.output_limit or 0)

        async def take(kind: int, offset: int, payload: bytes) -> None:
            if stream := _STREAMS.get(kind):
                offsets[stream] = offset + len(payload)
                room[stream] -= len(payload)
                if room[stream] < 0:
                    raise Refused("BadReply", "the agent sent more output than it may keep")
                on_output(stream, payload)

        return await self._run_framed(command_id, spec, offsets, take)

    async def frames(
        self,
        command_id: str,
        spec: CommandSpec,
        offsets: dict[Stream, int],
        on_frame: Callable[[Started | Chunk | None], Awaitable[None]],
    ) -> CommandReport:
        """`follow` for a live command, which waits for `on_frame`. None is a heartbeat."""

        async def take(kind: int, offset: int, payload: bytes) -> None:
            if not (stream := _STREAMS.get(kind)):
                await on_frame(Started(offset) if kind == _STARTED_FRAME else None)
            elif offset == offsets[stream]:
                await on_frame(Chunk(stream, payload))
                offsets[stream] += len(payload)
            else:
                raise Refused("TooLarge", _GAP)

        report = await self._run_framed(command_id, spec, offsets, take)
        if offsets["stdout"] < report.stdout_bytes or offsets["stderr"] < report.stderr_bytes:
            raise Refused("TooLarge", _GAP)
        return report

    async def _run_framed(
        self,
        command_id: str,
        spec: CommandSpec,
        offsets: dict[Stream, int],
        take: Callable[[int, int, bytes], Awaitable[None]],
    ) -> CommandReport:
        """After a lost connection, it asks for the output from `offsets` on."""

        async def read(response: aiohttp.ClientResponse) -> CommandReport:
            while True:
                kind, offset, payload = await _next_frame(response)
                if kind == _LAST_FRAME:
                    await response.content.readany()  # the end, which frees the connection
                    return _parse(payload)
                await take(kind, offset, payload)

        route = f"commands/{command_id}"
        return await self.link.call(
            "POST", route, read, body=_encode(spec), params=offsets.copy, resumes=True
        )

    async def live_commands(self) -> list[LiveCommand]:
        return await self._get("commands", _LIVE_COMMANDS)

    async def append_stdin(self, command_id: str, data: bytes, last: bool = False) -> None:
        """`send_stdin` for a caller that does not know how much was sent before."""
        params = {"piece": os.urandom(12).hex(), "last": int(last)}
        await self.link.fetch("PUT", f"commands/{command_id}/stdin", params=params, body=data)

    async def add_variables(self, command_id: str, variables: Mapping[str, str]) -> None:
        """For the commands that will belong to this driven one."""
        body = json.dumps(variables).encode()
        await self.link.fetch("PUT", f"commands/{command_id}/env", body=body)

    async def entries(self, path: str, depth: int, user: str | None) -> list[Entry]:
        """The path itself for a depth of 0, and otherwise what is that far below it."""
        return await self._get("entries", _ENTRIES, path=path, depth=str(depth), user=user)

    async def folders(self, user: str | None) -> Folders:
        return await self._get("folders", _FOLDERS, user=user)

    async def _get(
        self,
        route: str,
        shape: TypeAdapter[T],
        limit: int = _MAX_LISTING_BYTES,
        /,
        **query: str | None,
    ) -> T:
        read = partial(read_body, limit=limit)
        return _validated(shape, await self.link.call("GET", route, read, params=_query(**query)))

    async def send_stdin(self, command_id: str, offset: int, data: bytes, last: bool) -> bool:
        """False once the command takes no more."""
        params = {"offset": offset, **({"last": 1} if last else {})}
        answer = await self._once_started(f"commands/{command_id}/stdin", params=params, body=data)
        return b"true" not in answer

    async def resize(self, command_id: str, size: WindowSize) -> None:
        await self._once_started(f"commands/{command_id}/terminal", body=_encode(size))

    async def _once_started(self, route: str, **options: Any) -> bytes:
        while True:
            try:
                return await self.link.fetch("PUT", route, **options)
            except Refused as error:
                if error.code != "NotFound":
                    raise
            await asyncio.sleep(0.02)  # the request that starts it is still on its way

    async def write_file(
        self, path: str, content: bytes | IO[bytes], mode: int | None, **options: str | None
    ) -> None:
        params = _query(path=path, mode=None if mode is None else f"{mode:o}", **options)
        await self.link.fetch("PUT", "files", params=params, body=content)

    async def get_file(self, path: str, read: Reader[T], **options: str | None) -> T:
        return await self.link.call("GET", "files", read, params=_query(path=path, **options))

    async def read_file(self, path: str, limit: int, **options: str | None) -> bytes:
        return await self.get_file(path, partial(read_body, limit=limit), **options)

    async def save_file(self, path: str, into: IO[bytes], limit: int, **options: str | None) -> int:
        """Returns its mode."""

        async def read(response: aiohttp.ClientResponse) -> int:
            await copy_body(response, into, limit)
            mode = re.fullmatch("[0-7]{1,3}", response.headers.get(MODE_HEADER, ""))
            return int(mode[0], 8) if mode else DEFAULT_MODE

        return await self.get_file(path, read, **options)

    async def save_archive(
        self, into: IO[bytes], limit: int, **choice: str | Sequence[str] | None
    ) -> None:
        """`choice` has path or include, and may have exclude, user and changes."""
        read = partial(copy_body, into=into, limit=limit + MAX_ENTRIES * _ENTRY_OVERHEAD_BYTES)
        await self.link.call("GET", "archive", read, params=_query(limit=str(limit), **choice))

    async def unpack(
        self, archive: IO[bytes], path: str | None = None, **options: str | None
    ) -> None:
        await self.link.fetch("PUT", "archive", params=_query(path=path, **options), body=archive)

    async def apply_changes(self, archive: IO[bytes]) -> None:
        await self.link.fetch("PUT", "archive", params={"changes": 1}, body=archive)

    async def save_snapshot(
        self, into: IO[bytes], limit: int, include: Sequence[str], exclude: Sequence[str]
    ) -> None:
        """A gzipped tar of one moment. The sandbox's processes stand still meanwhile."""
        read = partial(copy_body, into=into, limit=limit + _SNAPSHOT_OVERHEAD_BYTES)
        params = _query(limit=str(limit), include=include, exclude=exclude)
        await self.link.call("GET", "snapshot", read, params=params)
        end = into.seek(max(into.seek(0, io.SEEK_END) - 4, 0))
        start = into.seek(max(end - min(int.from_bytes(into.read()), CHUNK_BYTES), 0))
        if (verdict := into.read(end - start)) != b"{}":
            raise refusal(verdict, "the agent could not finish the snapshot")
        into.truncate(start)

    async def restore(
        self, snapshot: IO[bytes], include: Sequence[str], exclude: Sequence[str]
    ) -> None:
        params = _query(include=include, exclude=exclude)
        await self.link.fetch("PUT", "snapshot", params=params, body=snapshot)

    async def survey(self, word: str, endings: Sequence[str], limit: int, seconds: int) -> Survey:
        """Refuses if a file has the word with none of the endings, or a change cannot be copied."""
        params = _query(word=word, ending=endings, limit=str(limit), seconds=str(seconds))
        return _validated(_SURVEY, await self.link.fetch("POST", "layer", params=params))

    async def save_layer(self, into: IO[bytes], survey: Survey) -> None:
        read = partial(copy_body, into=into, limit=survey.bytes + _SNAPSHOT_OVERHEAD_BYTES)
        await self.link.call("GET", "layer", read)

    async def apply_layer(self, layer: IO[bytes]) -> None:
        """If the refusal's code is Unlike, nothing has changed."""
        await self.link.fetch("PUT", "layer", body=layer)

    async def notice_within(self, seconds: float) -> bool:
        """Whether the pod is being taken away, as soon as it is."""
        until = monotonic() + seconds
        while (left := until - (asked_at := monotonic())) > 0:
            params = {"wait": min(math.ceil(left), _MAX_POLL_SECONDS)}
            if b"true" in await self.link.fetch("GET", "notice", params=params):
                return True
            await asyncio.sleep(asked_at + 1 - monotonic())
        return False

    async def answer_notice(self) -> None:
        await self.link.fetch("DELETE", "notice")

    async def read_journal(self, on_line: Callable[[int, bytes], None], follow: bool) -> None:
        """Hands over each line with its number. After a lost connection, they all come again."""

        async def read(response: aiohttp.ClientResponse) -> None:
            numbers, rest = itertools.count(1), b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _MAX_JOURNAL_LINE_BYTES:
                    raise Refused("BadReply", "the agent sent an oversized line")
                for line in filter(None, lines):
                    on_line(next(numbers), line)

        await self.link.call("GET", "journal", read, params={"follow": 1} if follow else None)

    async def keep_secret(
        self, values: Iterable[bytes], variables: Iterable[str] = (), private: bool = False
    ) -> None:
        """From now on it redacts these in its log and its journal."""
        encoded = [base64.b64encode(value) for value in values]
        secrets = Secrets(values=encoded, variables=list(variables), private=private)
        await self._fetch_if_known("PUT", "secrets", body=secrets.model_dump_json().encode())

    async def secrets(self) -> list[bytes]:
        """The values that the sandbox's policy can read from Secrets."""
        return (await self._get("secrets", _SECRETS, _MAX_SECRETS_BYTES)).values

    async def check(self, programs: list[str], writable: list[str], env: Mapping[str, str]) -> None:
        body = {"programs": programs, "writable": writable, "env": env}
        await self.link.fetch("POST", "checks", body=json.dumps(body).encode())

    async def gpu_problem(self) -> str:
        """Why the sandbox can use no GPU, if it cannot."""
        return _text("problem", await self._fetch_if_known("GET", "gpu"))

    async def read_startup_files(self, env: Mapping[str, str]) -> str:
        """Returns the working folder. Once there is a baseline, it does only that."""
        body = json.dumps({"env": env}).encode()
        return _text("workdir", await self._fetch_if_known("POST", "environment", body=body))

    async def take_baseline(
        self, baseline: Baseline, include: Sequence[str], exclude: Sequence[str]
    ) -> str:
        """Returns why the grader can never run, if it cannot."""
        params, body = _query(include=include, exclude=exclude), _encode(baseline)
        return _text("broken", await self.link.fetch("PUT", "baseline", params=params, body=body))

    async def start_probe(self, port: int) -> str:
        """Has it start to connect to that port of its caller, whose address it returns."""
        reply = await self._fetch_if_known("PUT", "probe", params={"port": port})
        try:
            return str(ipaddress.ip_address(_text("address", reply)))
        except ValueError as error:
            raise Refused("BadReply", "the agent's reply makes no sense") from error

    async def probe_has_connected(self) -> bool:
        return _text("reached", await self.link.fetch("GET", "probe")) != "False"

    async def open_gate(self) -> None:
        """Lets the image's entrypoint start."""
        await self._fetch_if_known("DELETE", "gate")

    async def _fetch_if_known(self, method: str, route: str, **options: Any) -> bytes:
        """For the routes that an agent from before an upgrade may lack."""
        try:
            return await self.link.fetch(method, route, **options)
        except Refused as error:
            if "no such route" not in str(error):
                raise
            message = "the agent is older than the operator, so its pod must be replaced"
            raise Refused("Outdated", message) from error


def _text(field: str, reply: bytes) -> str:
    try:
        return str(json.loads(reply)[field])
    except (ValueError, LookupError, TypeError) as error:
        raise Refused("BadReply", "the agent's reply makes no sense") from error


def _encode(spec: Model) -> bytes:
    # Not pydantic's own JSON, which refuses the lone surrogates that a model can write.
    fields = spec.model_dump(by_alias=True, exclude_none=True)
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


def _query(**fields: str | Sequence[str] | None) -> list[tuple[str, str]]:
    given = ((name, value) for name, value in fields.items() if value is not None)
    return [
        (name, item)
        for name, value in given
        for item in ([value] if isinstance(value, str) else value)
    ]


async def _next_frame(response: aiohttp.ClientResponse) -> tuple[int, int, bytes]:
    try:
        kind, offset, length = _FRAME.unpack(await response.content.readexactly(_FRAME.size))
        if length > CHUNK_BYTES:
            raise Refused("BadReply", "the agent sent an oversized frame")
        return kind, offset, await response.content.readexactly(length)
    except asyncio.IncompleteReadError as error:
        raise aiohttp.ClientPayloadError("the output ended before the command") from error


def _parse(reply: bytes) -> CommandReport:
    return _validated(_REPORT, reply)


def _validated(shape: TypeAdapter[T], reply: bytes) -> T:
    try:
        return shape.validate_json(reply, extra="ignore")
    except ValidationError as error:
        raise Refused("BadReply", "the agent's reply makes no sense") from error
