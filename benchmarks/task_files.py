"""How the time and memory of reading a task file grow with its tasks. Prints a Markdown table.

It measures what `rollcage run` does before it asks the cluster: read, map, merge and validate.
"""

import csv
import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import pyarrow
import yaml
from pyarrow import parquet

from rollcage.api.base import Json
from rollcage.api.resources.batch import MAX_TASKS
from rollcage.cli.batches import manifests, overrides
from rollcage.local import layout
from rollcage.tasks import read_tasks

_FEW, _REPEATS = MAX_TASKS // 10, 3
_COLUMNS = {"files./work/question": "question", "reward.files./tests/answer": "answer"}
_MANIFEST = layout.checkout() / "manifests/tasks/arithmetic.yaml"


def _write_csv(rows: list[Json], file: Path) -> None:
    with file.open("w", newline="") as opened:
        csv.writer(opened).writerows([rows[0], *(row.values() for row in rows)])


_WRITERS: dict[str, Callable[[list[Json], Path], object]] = {
    "jsonl": lambda rows, file: file.write_text("".join(json.dumps(r) + "\n" for r in rows)),
    "json": lambda rows, file: file.write_text(json.dumps(rows, indent=2)),
    "yaml": lambda rows, file: file.write_text(yaml.dump(rows, Dumper=yaml.CSafeDumper)),
    "csv": _write_csv,
    "parquet": lambda rows, file: parquet.write_table(pyarrow.Table.from_pylist(rows), file),
}


def _read(file: Path) -> None:
    flags = {"tasks": read_tasks(file, _COLUMNS)}
    manifests.read(_MANIFEST, lambda documents: overrides.apply(documents, flags))


def measure(form: str, tasks: int, folder: Path) -> tuple[float, float]:
    """The least CPU seconds of a few runs, and the peak of Python's heap in MiB."""
    rows = [
        {"id": n, "question": f"{n:>9} + \n" * 80 + "0", "answer": n * 80} for n in range(tasks)
    ]
    _WRITERS[form](rows, file := folder / f"tasks.{form}")
    seconds = []
    for _ in range(_REPEATS):
        began = time.process_time()
        _read(file)
        seconds.append(time.process_time() - began)
    tracemalloc.start()
    _read(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak / 2**20


def main() -> None:
    print(f"| format | {_FEW:,} tasks | {MAX_TASKS:,} tasks | ratio of time | ratio of memory |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for form in _WRITERS:
            few, many = (measure(form, tasks, Path(folder)) for tasks in (_FEW, MAX_TASKS))
            sizes = (f"{seconds:.2f} s, {mib:.0f} MiB" for seconds, mib in (few, many))
            ratios = (f"{large / small:.1f}" for small, large in zip(few, many, strict=True))
            print(f"| {' | '.join([form, *sizes, *ratios])} |", flush=True)


if __name__ == "__main__":
    main()
