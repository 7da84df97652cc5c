"""`rollcage local`. `rollcage --help` imports this, so what is slow is imported on use."""

import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, help="A real two-node cluster on this machine.")


@app.command("up")
def local_up(
    model: Annotated[
        list[str] | None,
        typer.Option(help="Download this hub model, and load the verifier's image. Repeatable."),
    ] = None,
) -> None:
    """Start the cluster and install the chart, or bring a running one up to date."""
    from rollcage.cli.display import say
    from rollcage.local import cluster

    say(f"Ready. export KUBECONFIG={cluster.up(say, models=model or [])}")


@app.command("down")
def local_down() -> None:
    """End the cluster and delete all that is in it. Downloads and built images are kept."""
    from rollcage.local import cluster

    cluster.down()


@app.command("load")
def local_load(archive: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Load an image archive, as `docker save` writes one, on both nodes."""
    from rollcage.local import cluster

    cluster.load(archive)


@app.command("kubeconfig")
def local_kubeconfig() -> None:
    """Print the path of a kubeconfig that works from any shell."""
    from rollcage.local import cluster

    print(cluster.kubeconfig())


@app.command("exec", context_settings={"allow_interspersed_args": False})
def local_exec(command: list[str]) -> None:
    """Run a command where pod IPs can be reached, with kubectl and helm on its PATH."""
    from rollcage.local import layout, processes, shell

    inside = {"KUBECONFIG": str(layout.INNER_KUBECONFIG), "ROLLCAGE_ROUTE": "direct"}
    env = shell.environment() | inside
    os.execvpe("nsenter", [*processes.in_network(), *command], env)
