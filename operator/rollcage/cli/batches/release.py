"""Start the policies of batches that have `hold: true`."""

from typing import Annotated

import typer

from rollcage.cli import completion, display, output
from rollcage.cli.options import Output
from rollcage.cli.target import Cluster, existing, identity
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.results.follow import is_complete


async def main(
    names: Annotated[list[str], typer.Argument(help="Batches.", autocompletion=completion.batches)],
    form: Output = "table",
    *,
    target: Cluster,
) -> None:
    done = []
    async with target.connect() as kube:
        found = [await existing(kube, name) for name in dict.fromkeys(names)]
        if others := [obj for obj in found if obj["kind"] != kinds.BATCH.name]:
            name = others[0]["metadata"]["name"]
            raise RollcageError(f"{name} is an episode, and only a whole batch is released.")
        for batch in found:
            name = batch["metadata"]["name"]
            if is_held := batch["spec"]["hold"] and not is_complete(batch):
                await kube.merge(batch, {"spec": {"hold": False}})
            display.say(f"Released {name}" if is_held else f"{name} is not held.")
            done.append(identity(batch) | {"released": is_held})
    if form != "table":
        output.show(done, form)
