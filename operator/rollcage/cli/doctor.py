"""`rollcage doctor`: prints each finding as it comes."""

import asyncio
import dataclasses
import json

from rich.text import Text

from rollcage.cli import display
from rollcage.cli.target import Target
from rollcage.doctor.checks import examine
from rollcage.doctor.findings import Finding, Level

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "red"}


def run(target: Target, seconds: int, as_json: bool) -> int:
    async def report() -> int:
        failures = 0
        async with target.connect() as kube:
            async for finding in examine(kube, kube.namespace, seconds):
                failures += finding.level is Level.FAILED
                if as_json:
                    print(json.dumps(dataclasses.asdict(finding)), flush=True)
                else:
                    _show(finding)
        return 1 if failures else 0

    return asyncio.run(report())


def _show(finding: Finding) -> None:
    level = Text(f"{finding.level:8}", _STYLES[finding.level])
    display.console().print(level + display.plain(f"{finding.check}: {finding.detail}"))
    if finding.fix:
        display.console().print(display.plain(f"{'':8}Fix: {finding.fix}"))
