"""The options of the commands that check a cluster, or start one on this machine."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollcage.cli import options
from rollcage.cli.options import Context, Format, Kubeconfig, Namespace, Output, duration

local = typer.Typer(no_args_is_help=True, help="A real two-node cluster on this machine.")


class Demo(StrEnum):
    HUMANEVAL = "humaneval"
    REWARD_MODEL = "reward-model"


class Provider(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    KIND = "kind"


def doctor(
    output: Output = Format.TABLE,
    timeout: Annotated[int, duration("For a canary to start: 90s, 5m.")] = 120,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check that a cluster can run episodes, and contain them. Exits with 1 if a check fails."""
    from rollcage.cli import doctor

    target = options.target(kubeconfig, context, namespace)
    raise typer.Exit(doctor.run(target, timeout, output))


def demo(
    name: Annotated[Demo, typer.Argument()] = Demo.HUMANEVAL,
    cluster: Annotated[
        Provider, typer.Option(help="auto takes kind where a Docker engine answers.")
    ] = Provider.AUTO,
) -> None:
    """Start a cluster on this machine if needed, and run an example."""
    from rollcage.cli import demo

    raise typer.Exit(demo.run(name.value, cluster.value))


@local.command("up")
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


@local.command("down")
def local_down() -> None:
    """End the cluster and delete all that is in it. Downloads and built images are kept."""
    from rollcage.local import cluster

    cluster.down()


@local.command("load")
def local_load(archive: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Load an image archive, as `docker save` writes one, on both nodes."""
    from rollcage.local import cluster

    cluster.load(archive)


@local.command("kubeconfig")
def local_kubeconfig() -> None:
    """Print the path of a kubeconfig that works from any shell."""
    from rollcage.local import cluster

    print(cluster.kubeconfig())


@local.command("exec", context_settings={"allow_interspersed_args": False})
def local_exec(command: list[str]) -> None:
    """Run a command where pod IPs can be reached, with kubectl and helm on its PATH."""
    from rollcage.local import layout, processes, shell

    inside = {"KUBECONFIG": str(layout.INNER_KUBECONFIG), "ROLLCAGE_ROUTE": "direct"}
    env = shell.environment() | inside
    os.execvpe("nsenter", [*processes.in_network(), *command], env)
