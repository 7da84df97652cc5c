"""Rows of SWE-bench as tasks."""
