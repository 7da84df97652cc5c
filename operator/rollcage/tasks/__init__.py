"""Reads tasks from the files that people have: JSON Lines, JSON, YAML, CSV and Parquet."""

from rollcage.tasks.reader import iter_tasks, read_tasks

__all__ = ["iter_tasks", "read_tasks"]
