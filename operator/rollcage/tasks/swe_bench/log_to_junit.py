"""log_to_junit.py PARSER REPORT: passes a test log on, and writes its results as JUnit XML.

It runs in the sandbox, on conda's own Python. The first line of its input is the writer's process
id. The log comes through a pipe because the code under test could rewrite a file.
"""

from __future__ import annotations

import os
import re
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

if TYPE_CHECKING:
    from collections.abc import Callable

_PASSED = ("PASSED", "XFAIL")
_FAILED = ("FAILED", "ERROR")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PIPE_BYTES = 1 << 20


def read_log() -> str:
    """Up to the writer's end, since a server that a test left behind keeps the pipe open."""
    with open(0, "rb", buffering=0, closefd=False) as unbuffered:
        writer = Path("/proc", unbuffered.readline().decode().strip())
    chunks, is_running = [], True
    while is_running:
        is_running = writer.exists()
        if select.select([0], [], [], 0.2)[0]:
            chunks.append(os.read(0, _PIPE_BYTES))
            if not chunks[-1]:
                break
            sys.stdout.buffer.write(chunks[-1])
            sys.stdout.buffer.flush()
    return re.sub(r"\r\n?", "\n", b"".join(chunks).decode(errors="replace"))


def statuses(log: str, parse: Callable[[str, None], dict[str, str]]) -> dict[str, str]:
    """swebench believes the last line about a test. Here no line undoes a failure."""
    found = parse(log, None)
    for line in set(log.split("\n")):
        found.update(pair for pair in parse(line, None).items() if pair[1] in _FAILED)
    return found


def as_junit(found: dict[str, str]) -> ElementTree.ElementTree[ElementTree.Element]:
    suite = ElementTree.Element("testsuite", name="swe-bench", tests=str(len(found)))
    for test, status in found.items():
        case = ElementTree.SubElement(suite, "testcase", name=_NOT_XML.sub("\ufffd", test))
        if status not in _PASSED:
            ElementTree.SubElement(case, "skipped" if status == "SKIPPED" else "failure")
    return ElementTree.ElementTree(suite)


def main(parser: str, report: str) -> None:
    module: dict[str, Any] = {}
    exec(Path(parser).read_bytes(), module)
    as_junit(statuses(read_log(), module["parse"])).write(report, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
