"""E2B's files. A folder is made, moved or removed by a command, so the journal has that too."""

import base64
import contextlib
import email.message
import posixpath
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import IO, Annotated

from aiohttp import BodyPartReader, web
from pydantic import Field

from rollcage.agent_client import archives
from rollcage.agent_client.link import CHUNK_BYTES
from rollcage.api.agent import Entry
from rollcage.api.base import Json
from rollcage.e2b_api import bodies
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.refusals import Refusal, not_served, too_large
from rollcage.e2b_api.sandbox import Sandbox
from rollcage.e2b_api.tenants import TENANTS
from rollcage.gateway import answers
from rollcage.integrations.driven import text
from rollcage.sdk.errors import FileNotFound, NotADirectory, SandboxLost

routes = web.RouteTableDef()

MAX_FILE_BYTES = 1 << 30
_SERVICE = "/filesystem.Filesystem"
_TYPES = {"file": "FILE_TYPE_FILE", "folder": "FILE_TYPE_DIRECTORY", "link": "FILE_TYPE_SYMLINK"}

Named = Annotated[str, Field(min_length=1)]


class OnPath(Body):
    path: str = ""


class Removal(Body):
    path: Named


class Listing(OnPath):
    depth: Annotated[int, Field(ge=0, lt=2**31)] = 1


class Move(Body):
    source: Named
    destination: Named


class Files:
    """A sandbox's files, as the user that a request names."""

    def __init__(self, sandbox: Sandbox, user: str | None) -> None:
        self.sandbox, self.user = sandbox, user

    @classmethod
    async def of(cls, request: web.Request) -> "Files":
        if "signature" in request.query:
            raise not_served("signed URLs. Use files.read and files.write")
        sandbox = await request.app[TENANTS].sandbox_of(request)
        return cls(sandbox, request.query.get("username") or user_of(request, sandbox))

    async def resolve(self, path: str | None) -> str:
        return await self.sandbox.resolve(path, self.user)

    async def entries(self, path: str, depth: int) -> list[Json]:
        async with self.sandbox.attempt.agent() as agent:
            return list(map(_described, await agent.entries(path, depth, self.user)))

    async def entry(self, path: str) -> Json:
        try:
            return (await self.entries(path, 0))[0]
        except (NotADirectory, IndexError):  # what is below a file does not exist
            raise FileNotFound(f"{path} does not exist") from None

    async def run(self, *command: str) -> None:
        done = await self.sandbox.box.exec(command, user=self.user, cwd="/")
        if done.exit_code != 0:
            raise Refusal(400, text(done.stderr).strip() or f"{command[0]} failed")

    async def write(self, path: str | None, chunks: AsyncIterator[bytes]) -> Json:
        if not path:
            raise Refusal(400, "A file needs a path.")
        path = await self.resolve(path)
        with await spooled(chunks) as content:
            await self.sandbox.box.write_file(path, content, user=self.user)
        return {"name": posixpath.basename(path), "type": "file", "path": path}


def user_of(request: web.Request, sandbox: Sandbox) -> str | None:
    """The client names one as if to log in, with no password."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        login = base64.b64decode(encoded, validate=True).decode() if scheme == "Basic" else ""
    except ValueError:
        raise Refusal(400, "The header Authorization is malformed.") from None
    return sandbox.user(login.rpartition(":")[0])


async def spooled(chunks: AsyncIterator[bytes]) -> IO[bytes]:
    """Whole before it is passed on, so that a lost connection can be tried again."""
    content = archives.spool()
    async for chunk in chunks:
        if content.tell() + len(chunk) > MAX_FILE_BYTES:
            raise too_large("An upload", MAX_FILE_BYTES)
        content.write(chunk)
    return content


def check_upload(request: web.Request) -> None:
    if (request.content_length or 0) > MAX_FILE_BYTES:
        raise too_large("An upload", MAX_FILE_BYTES)


def _described(entry: Entry) -> Json:
    return entry.model_dump(include={"path", "size", "mode", "permissions", "owner", "group"}) | {
        "name": posixpath.basename(entry.path.rstrip("/")) or "/",
        "type": _TYPES[entry.kind],
        "modifiedTime": entry.modified_at,
        **({"symlinkTarget": entry.target, "isSymlink": True} if entry.target else {}),
    }


@routes.get("/files")
async def read(request: web.Request) -> web.StreamResponse:
    files = await Files.of(request)
    path = await files.resolve(request.query.get("path"))
    response = web.StreamResponse(headers=answers.NO_PAGE)
    try:
        async with files.sandbox.attempt.agent() as agent:
            await agent.get_file(path, partial(answers.stream, request, response), user=files.user)
    except SandboxLost:
        if not response.prepared:
            raise
        answers.cut_off(request)
    return response


@routes.post("/files")
async def write(request: web.Request) -> web.Response:
    files, path = await Files.of(request), request.query.get("path")
    check_upload(request)
    if any(name.lower().startswith("x-metadata-") for name in request.headers):
        raise not_served("files' metadata")
    if request.content_type != "multipart/form-data":
        return web.json_response([await files.write(path, request.content.iter_any())])
    written = []
    try:
        async for part in await request.multipart():
            if isinstance(part, BodyPartReader) and part.name == "file":
                written.append(await files.write(path or _file_name(part), _chunks(part)))
    except (ValueError, AssertionError) as error:  # aiohttp's words for a body that it cannot parse
        raise Refusal(400, f"The upload is malformed: {error}") from None
    return web.json_response(written)


def _file_name(part: BodyPartReader) -> str:
    """aiohttp's own would make an absolute path relative."""
    headers = email.message.Message()
    headers["Content-Disposition"] = part.headers["Content-Disposition"]
    name = str(headers.get_param("filename", "", "Content-Disposition"))
    # The client writes a quote or a control character like this, and leaves a % as it is.
    if re.search("%22|%[01][0-9A-F]", name):
        raise Refusal(400, f"The name {name} is ambiguous in a form. Pass use_octet_stream=True.")
    return name


async def _chunks(part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await part.read_chunk(CHUNK_BYTES)


@routes.post(f"{_SERVICE}/Stat")
async def stat(request: web.Request) -> web.Response:
    files, asked = await Files.of(request), await bodies.read(OnPath, request)
    return web.json_response({"entry": await files.entry(await files.resolve(asked.path))})


@routes.post(f"{_SERVICE}/ListDir")
async def list_folder(request: web.Request) -> web.Response:
    files, asked = await Files.of(request), await bodies.read(Listing, request)
    found = await files.entries(await files.resolve(asked.path), max(asked.depth, 1))
    return web.json_response({"entries": found})


@routes.post(f"{_SERVICE}/MakeDir")
async def make_folder(request: web.Request) -> web.Response:
    files = await Files.of(request)
    path = await files.resolve((await bodies.read(OnPath, request)).path)
    with contextlib.suppress(FileNotFound):
        is_folder = (await files.entry(path))["type"] == _TYPES["folder"]
        raise Refusal(409, f"{path} exists") if is_folder else Refusal(400, f"{path} is a file")
    await files.run("mkdir", "-p", path)
    return web.json_response({"entry": await files.entry(path)})


@routes.post(f"{_SERVICE}/Move")
async def move(request: web.Request) -> web.Response:
    files, asked = await Files.of(request), await bodies.read(Move, request)
    source, target = await files.resolve(asked.source), await files.resolve(asked.destination)
    await files.entry(source)
    await files.run("mkdir", "-p", posixpath.dirname(target.rstrip("/")) or "/")
    await files.run("mv", "-f", "-T", source, target)
    return web.json_response({"entry": await files.entry(target)})


@routes.post(f"{_SERVICE}/Remove")
async def remove(request: web.Request) -> web.Response:
    files, asked = await Files.of(request), await bodies.read(Removal, request)
    await files.run("rm", "-r", "-f", await files.resolve(asked.path))
    return web.json_response({})
