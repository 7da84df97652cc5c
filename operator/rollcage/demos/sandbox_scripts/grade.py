"""Runs a HumanEval task's tests on /work/solution.py."""

from pathlib import Path

# One namespace, because some tests call the prompt's helpers.
names = {"__name__": "solution"}
for path in ("/work/solution.py", "/tests/test.py"):
    exec(compile(Path(path).read_text(), path, "exec"), names)
