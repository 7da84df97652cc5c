"""Tar archives to and from sandboxes. One that comes from a sandbox is checked whole before use."""

import gzip
import hashlib
import os
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Literal, Protocol

from rollcage.agent_client.link import CHUNK_BYTES, Refused, refusal

# Plain, or with any compression.
TarMode = Literal["r:", "r:*"]

MAX_ENTRIES = 100_000
_IN_MEMORY_BYTES = 32 << 10
# The agent marks a last entry with this, if it could not finish.
_ERROR_MARK = "ROLLCAGE.error"
# And an empty entry with one of these, among a policy's changes. The second names its source.
_DELETED, _MOVED = "ROLLCAGE.deleted", "ROLLCAGE.from"
# At level 9, gzip takes a minute over 20 MiB of 0s and 1s.
_GZIP_LEVEL = 1


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    def __del__(self) -> None:
        """Its owner is often a task that is cancelled, so being left open is no mistake."""
        self.close()


class Redacting(Protocol):
    @property
    def has_work(self) -> bool: ...
    def __call__(self, data: bytes) -> bytes: ...
    def copy(self, source: IO[bytes], into: IO[bytes]) -> None: ...


def spool(in_memory_bytes: int = _IN_MEMORY_BYTES) -> IO[bytes]:
    return _Spool(in_memory_bytes)


def pack(folder: Path, into: IO[bytes]) -> None:
    with tarfile.open(fileobj=into, mode="w") as tar:
        for parent, folders, files in os.walk(folder, onerror=_raise):
            for path in (Path(parent, name) for name in sorted(folders + files)):
                tar.inodes.clear()  # type: ignore[attr-defined]  # so hard links become files
                name = path.relative_to(folder).as_posix()
                tar.add(path, name, recursive=False, filter=lambda m: m if _is_plain(m) else None)


def unpack(archive: IO[bytes], target: Path, limit: int, mode: TarMode = "r:") -> None:
    """A target that did not exist appears whole or not at all. In one that did, each file does."""
    with _checked(archive, limit, mode) as (tar, members):
        if absolute := next((m.name for m in members if m.name.startswith("/")), None):
            raise _unsafe(f"{absolute!r} is an absolute path")
        if target.exists():
            _extract(tar, members, target)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".rollcage-") as draft:
            (whole := Path(draft, "whole")).mkdir()
            _extract(tar, members, whole)
            whole.rename(target)


def repack(
    archive: IO[bytes], into: IO[bytes], limit: int, is_wanted: Callable[[str], bool]
) -> int:
    """Copies the wanted entries, and counts them."""
    with _checked(archive, limit) as (tar, members):
        return _copy(tar, [m for m in members if is_wanted(m.name)], into)


def repack_changes(
    archive: IO[bytes], into: IO[bytes], limit: int, is_wanted: Callable[[str], bool]
) -> int:
    """The same for a policy's changes, in the order in which they are to be applied."""

    def turn(member: tarfile.TarInfo) -> tuple[int, float]:
        if _MOVED in member.pax_headers:  # first, while its source is still there
            return 0, member.mtime
        if _DELETED in member.pax_headers:
            return 3, 0
        return (1, 0) if member.isdir() else (2, member.mtime)

    with _checked(archive, limit) as (tar, members):
        wanted = [member for member in members if is_wanted(member.name)]
        for source in (m.pax_headers[_MOVED] for m in wanted if _MOVED in m.pax_headers):
            if ".." in source.split("/") or not is_wanted(source):
                raise _unsafe(f"{source!r} is not among what is carried")
        return _copy(tar, sorted(wanted, key=turn), into)


def compress(repacked: IO[bytes], into: IO[bytes], redact: Redacting, relative: bool) -> None:
    """A copy for keeping, with every name and content passed through `redact`."""

    def rename(name: str) -> str:
        return os.fsdecode(redact(os.fsencode(name)))

    repacked.seek(0)
    with (
        tarfile.open(fileobj=repacked, mode="r:") as tar,
        tarfile.open(fileobj=into, mode="w:gz", compresslevel=_GZIP_LEVEL) as copy,
    ):
        for member in tar:
            entry, content = _entry_for(member, rename), _content(tar, member)
            entry.name = entry.name.lstrip("/" if relative else "")
            with spool() as redacted:
                if content and redact.has_work:  # its size has to come first
                    redact.copy(content, redacted)
                    entry.size, content = redacted.tell(), redacted
                    redacted.seek(0)
                copy.addfile(entry, content)


def decompress(compressed: IO[bytes]) -> IO[bytes]:
    compressed.seek(0)
    shutil.copyfileobj(gzip.GzipFile(fileobj=compressed, mode="rb"), plain := spool())
    return plain


def fingerprints(archive: IO[bytes]) -> dict[str, str]:
    """A hash of each entry but the folders, by its name. Times do not count."""
    found = {}
    archive.seek(0)
    with tarfile.open(fileobj=archive) as tar:
        for member in (each for each in tar if not each.isdir()):
            entry = _entry_for(member)
            digest = hashlib.sha256(repr((entry.mode, entry.linkname, entry.pax_headers)).encode())
            content = _content(tar, member)
            while content and (chunk := content.read(CHUNK_BYTES)):
                digest.update(chunk)
            found[member.name] = digest.hexdigest()
    return found


def _copy(tar: tarfile.TarFile, members: list[tarfile.TarInfo], into: IO[bytes]) -> int:
    with tarfile.open(fileobj=into, mode="w") as copy:
        for member in members:
            copy.addfile(_entry_for(member), _content(tar, member))
    return len(members)


def _entry_for(member: tarfile.TarInfo, rename: Callable[[str], str] = str) -> tarfile.TarInfo:
    """With no owner, and none of the header's other fields."""
    entry = tarfile.TarInfo(rename(member.name))
    entry.mode, entry.mtime = member.mode & 0o777, member.mtime
    entry.pax_headers = {_DELETED: "1"} if _DELETED in member.pax_headers else {}
    if _MOVED in member.pax_headers:
        entry.pax_headers = {_MOVED: rename(member.pax_headers[_MOVED])}
    if member.isfile():
        entry.size = member.size
    else:
        entry.type, entry.linkname = member.type, rename(member.linkname)
    return entry


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    return tar.extractfile(member) if member.isfile() else None


@contextmanager
def _checked(
    archive: IO[bytes], limit: int, mode: TarMode = "r:"
) -> Iterator[tuple[tarfile.TarFile, list[tarfile.TarInfo]]]:
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive, mode=mode) as tar:
            yield tar, _members(tar, limit)
    except (
        tarfile.TarError,
        EOFError,
        zlib.error,
        RecursionError,
        ValueError,
        OverflowError,
    ) as error:
        raise _unsafe(f"it is damaged: {error}") from error


def _members(tar: tarfile.TarFile, limit: int) -> list[tarfile.TarInfo]:
    members: dict[str, tarfile.TarInfo] = {}
    size = 0
    for member in tar:
        if _ERROR_MARK in member.pax_headers and (said := tar.extractfile(member)):
            raise refusal(said.read(4096), "the agent could not finish the archive")
        if not _is_plain(member) or member.size < 0:
            raise _unsafe(f"{member.name!r} is not a file, a folder or a symbolic link")
        if ".." in member.name.split("/") or "\0" in member.name + member.linkname:
            raise _unsafe(f"{member.name!r} leads out of its folder")
        member.name = posixpath.normpath(member.name)
        if member.name in members:
            raise _unsafe(f"{member.name!r} is in it twice")
        members[member.name] = member
        size += member.size
        if size > limit or len(members) > MAX_ENTRIES:
            raise Refused("TooLarge", f"more than {limit} bytes or {MAX_ENTRIES} entries")
    for name in members:
        for parent in map(str, PurePosixPath(name).parents):
            if parent in members and not members[parent].isdir():
                raise _unsafe(f"{name!r} lies below a link or a file")
    return [member for name, member in members.items() if name != "."]


def _extract(tar: tarfile.TarFile, members: list[tarfile.TarInfo], root: Path) -> None:
    folders = []
    for member in members:
        path = root / member.name
        _make_folders(root, PurePosixPath(member.name).parts[: None if member.isdir() else -1])
        if member.isdir():
            folders.append((path, member.mode))
            continue
        with drafted(path) as draft:
            if content := _content(tar, member):
                with draft.open("xb") as file:
                    shutil.copyfileobj(content, file)
                draft.chmod(member.mode & 0o777)
                os.utime(draft, (member.mtime, member.mtime))
            else:
                draft.symlink_to(member.linkname)
    for path, mode in sorted(folders, reverse=True):
        path.chmod(mode & 0o777)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A new path beside this one, which replaces it if all goes well."""
    draft = path.with_name(f".rollcage-{os.urandom(8).hex()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _make_folders(path: Path, parts: tuple[str, ...]) -> None:
    for part in parts:
        path /= part
        if path.is_symlink():  # an earlier archive may have left it there
            raise _unsafe(f"{path} is a symbolic link, and nothing is written through one")
        path.mkdir(exist_ok=True)


def _is_plain(member: tarfile.TarInfo) -> bool:
    return (member.isfile() and not member.issparse()) or member.isdir() or member.issym()


def _unsafe(why: str) -> Refused:
    return Refused("UnsafeArchive", f"the archive is refused: {why}")


def _raise(error: OSError) -> None:
    raise error
