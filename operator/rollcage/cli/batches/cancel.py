"""End what is unfinished as Cancelled. Verdicts that are in stay."""

from typing import Annotated

import typer

from rollcage.api.names import CANCEL_ANNOTATION
from rollcage.cli import completion, display, output
from rollcage.cli.options import Output
from rollcage.cli.target import Cluster, existing, identity
from rollcage.results.follow import is_complete


async def main(
    names: Annotated[
        list[str],
        typer.Argument(help="Batches or episodes.", autocompletion=completion.batches_and_episodes),
    ],
    message: Annotated[str, typer.Option(help="For the verdicts.")] = "cancelled from the CLI",
    form: Output = "table",
    *,
    target: Cluster,
) -> None:
    done = []
    async with target.connect() as kube:
        for obj in [await existing(kube, name) for name in dict.fromkeys(names)]:
            label = f"{obj['kind']} {obj['metadata']['name']}"
            if is_complete(obj):
                display.say(f"{label} has already finished.")
            else:
                await kube.merge(obj, {"metadata": {"annotations": {CANCEL_ANNOTATION: message}}})
                display.say(f"Cancelled {label}")
            done.append(identity(obj) | {"cancelled": not is_complete(obj)})
    if form != "table":
        output.show(done, form)
