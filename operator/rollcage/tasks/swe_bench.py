"""A row of SWE-bench as a task."""

from rollcage.api.base import Json


def task(row: Json, template: Json) -> Json:
    return {"metadata": {"problem_statement": row.get("problem_statement")}}
