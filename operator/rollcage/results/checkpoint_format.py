"""A checkpoint is one file, so its files and its trainer's state cannot part.

A line of JSON, then `stateBytes` of state, then a gzipped tar, then the SHA-256 of all that.
"""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal

from pydantic import ValidationError

from rollcage.agent_client.archives import spool
from rollcage.agent_client.link import CHUNK_BYTES
from rollcage.api.base import Model

_DIGEST_BYTES = 32
_MAX_HEADER_BYTES = 1 << 20


class Damaged(Exception):
    """It is cut short, has changed, or is of a version that this release cannot read."""


class Header(Model):
    version: Literal[1] = 1
    attempt: int
    # Counts up within the attempt.
    number: int
    # Of the budget, spent by then.
    seconds: float
    paths: list[str]
    exclude: list[str]
    state_bytes: int


@dataclass(frozen=True)
class Opened:
    header: Header
    digest: str
    state: bytes
    archive: IO[bytes]


def content_digest(state: bytes, archive: IO[bytes]) -> bytes:
    digest = hashlib.sha256(hashlib.sha256(state).digest())
    for chunk in _chunks(archive, 0, archive.seek(0, io.SEEK_END)):
        digest.update(chunk)
    return digest.digest()


def seal(header: Header, state: bytes, archive: IO[bytes]) -> IO[bytes]:
    start = header.model_dump_json(by_alias=True).encode() + b"\n" + state
    sealed, digest = spool(), hashlib.sha256(start)
    sealed.write(start)
    for chunk in _chunks(archive, 0, archive.seek(0, io.SEEK_END)):
        sealed.write(chunk)
        digest.update(chunk)
    sealed.write(digest.digest())
    return sealed


def unseal(sealed: IO[bytes]) -> Opened:
    end, digest = sealed.seek(0, io.SEEK_END) - _DIGEST_BYTES, hashlib.sha256()
    for chunk in _chunks(sealed, 0, end):
        digest.update(chunk)
    if sealed.read() != digest.digest():
        raise Damaged("it is cut short, or has changed")
    sealed.seek(0)
    try:
        header = Header.model_validate_json(sealed.readline(_MAX_HEADER_BYTES), extra="ignore")
    except ValidationError:
        raise Damaged("it is not of version 1") from None
    state, archive = sealed.read(header.state_bytes), spool()
    for chunk in _chunks(sealed, sealed.tell(), end):
        archive.write(chunk)
    return Opened(header, digest.hexdigest(), state, archive)


def _chunks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    for offset in range(start, end, CHUNK_BYTES):
        yield file.read(min(CHUNK_BYTES, end - offset))
