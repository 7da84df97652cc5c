"""A user's file: its bytes, its text, and how to say where it is wrong."""

import gzip
import io
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from rollcage.errors import InvalidSpec

MAX_FILE_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_NOT_TEXT = (
    "not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8, "
    "a workbook's sheet as CSV UTF-8, and unpack a ZIP archive."
)


class Record(NamedTuple):
    place: str
    values: Any
    # True for CSV, where every value is text and a missing one is an empty cell.
    is_cells: bool = False


@dataclass(frozen=True)
class Source:
    """A file, or standard input if the path is -."""

    path: Path

    @property
    def label(self) -> str:
        return "The input" if str(self.path) == "-" else str(self.path)

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def error(self, place: str | None, cause: str) -> InvalidSpec:
        return InvalidSpec(f"{self.label}, {place}: {cause}" if place else f"{self.label} {cause}")

    def read(self) -> bytes:
        try:
            if str(self.path) == "-":
                data = self._bounded(sys.stdin.buffer)
            else:
                with self.path.open("rb") as file:
                    data = self._bounded(file)
            if data.startswith(_GZIP):
                data = self._bounded(gzip.GzipFile(fileobj=io.BytesIO(data)))
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error(None, f"is a damaged gzip file: {error}") from None
        except OSError as error:
            raise InvalidSpec(f"Cannot read {self.path}: {error.strerror}.") from None
        if data.startswith(b"version https://git-lfs"):
            raise self.error(None, "is a Git LFS pointer. Get its content with `git lfs pull`.")
        return data

    def text(self) -> str:
        return self.decode(self.read())

    def decode(self, data: bytes) -> str:
        """The text, with every kind of line end made a \\n."""
        try:
            # A byte-order mark names the encoding. Nothing is guessed: guesses misread short files.
            text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self.error(f"line {line}", _NOT_TEXT) from None
        if re.match(".*\n?\0", text):  # valid UTF-8, but binary data or unmarked UTF-16
            raise self.error("line 1", _NOT_TEXT)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if text.startswith("```"):
            raise self.error("line 1", "this is a Markdown fence. Remove it, and the last one.")
        # Files that were joined have a byte-order mark where each began.
        return text.replace("\n\ufeff", "\n")

    def _bounded(self, file: Any) -> bytes:
        data = io.BytesIO()
        while chunk := file.read(_CHUNK_BYTES):
            data.write(chunk)
            if data.tell() > MAX_FILE_BYTES:
                raise self.error(None, f"has more than {MAX_FILE_BYTES >> 20} MiB. Split it.")
        return data.getvalue()
