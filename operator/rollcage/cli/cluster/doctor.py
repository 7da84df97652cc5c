"""Check that a cluster can run episodes, and contain them. Exits with 1 if a check fails."""

from typing import Annotated

from pydantic_core import to_jsonable_python
from rich.text import Text

from rollcage.cli import display, output
from rollcage.cli.options import Output, duration
from rollcage.cli.target import Cluster
from rollcage.doctor.checks import examine
from rollcage.doctor.findings import Finding, Level

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "red"}


async def main(
    form: Output = "table",
    timeout: Annotated[int, duration("For a canary to start: 90s, 5m.")] = 120,
    *,
    target: Cluster,
) -> int:
    findings: list[Finding] = []
    async with target.connect() as kube:
        async for finding in examine(kube, kube.namespace, timeout):
            findings.append(finding)
            if form == "table":
                _show(finding)
            elif form == "jsonl":
                output.show(to_jsonable_python([finding]), form)
    if form not in ("table", "jsonl"):
        output.show(to_jsonable_python(findings), form)
    return int(any(finding.level is Level.FAILED for finding in findings))


def _show(finding: Finding) -> None:
    level = Text(f"{finding.level:8}", _STYLES[finding.level])
    display.console().print(level + display.plain(f"{finding.check}: {finding.detail}"))
    if finding.fix:
        display.console().print(display.plain(f"{'':8}Fix: {finding.fix}"))
