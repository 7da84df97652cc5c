"""Rows of SWE-bench as tasks."""

from rollcage.tasks.swe_bench.tasks import task

__all__ = ["task"]
