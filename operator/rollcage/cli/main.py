"""The commands and their options. Each imports what it needs, so that --help is quick."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollcage import __version__
from rollcage.cli.plan import plan
from rollcage.errors import RollcageError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
local = typer.Typer(no_args_is_help=True)
app.add_typer(local, name="local", help="A real two-node cluster on this machine.")
app.command()(plan)

Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The kubeconfig's, if omitted.")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Kubeconfig = Annotated[Path | None, typer.Option(help="Instead of $KUBECONFIG.")]
_IN_PODS = "What the chart's pods run"


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


class Demo(StrEnum):
    HUMANEVAL = "humaneval"
    REWARD_MODEL = "reward-model"


class Provider(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    KIND = "kind"


Output = Annotated[Format, typer.Option("--output", "-o")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rollcage {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Sandboxed RL rollouts for LLM agents, on Kubernetes."""


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="A manifest in YAML or JSON, or - for stdin.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only validate it, and print what was read.")
    ] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Validate a manifest, apply it, show progress, and print the summary.

    Exits with 3 if an episode ended as StartFailed, ScoringFailed or Disrupted.
    """
    from rollcage.cli import manifests, runs

    documents = manifests.read(file)
    if dry_run:
        print(manifests.describe(documents))
    else:
        raise typer.Exit(runs.run(runs.Target(kubeconfig, context, namespace), documents))


@app.command()
def results(
    batch: Annotated[str, typer.Argument(help="A RolloutBatch, or a lone EpisodeSandbox.")],
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a row for each episode."""
    from rollcage.cli import runs

    runs.results(runs.Target(kubeconfig, context, namespace), batch, output is Format.JSONL)


@app.command()
def doctor(
    output: Output = Format.TABLE,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for a canary to start.")] = 120,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check that a cluster can run episodes, and contain them. Exits with 1 if a check fails."""
    from rollcage.cli import doctor, runs

    target = runs.Target(kubeconfig, context, namespace)
    raise typer.Exit(doctor.run(target, timeout, output is Format.JSONL))


@app.command()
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
def local_load(archive: Path) -> None:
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

    env = shell.environment() | {"KUBECONFIG": str(layout.INNER_KUBECONFIG)}
    os.execvpe("nsenter", [*processes.in_network(), *command], env)


@app.command(rich_help_panel=_IN_PODS)
def operator(host: str = "0.0.0.0", port: int = 8080, log_level: str = "info") -> None:
    """Run the operator."""
    import asyncio

    from rollcage.controllers import main, process

    process.log_as_json(log_level)
    asyncio.run(main.run(process.read_settings(), host, port))


@app.command(rich_help_panel=_IN_PODS)
def verifier(
    model: Annotated[str, typer.Option(help="A name on the hub, or a path.")],
    allow_cpu: Annotated[bool, typer.Option("--allow-cpu")] = False,
    host: str = "0.0.0.0",
    port: int = 8000,
) -> None:
    """Serve a sequence-classification model."""
    from rollcage.verifier import server

    server.serve(model, allow_cpu, host, port)


@app.command(rich_help_panel=_IN_PODS)
def release_finalizers() -> None:
    """Delete sandbox pods and remove Rollcage's finalizers, once the operator is gone."""
    import asyncio

    from rollcage.controllers import process, uninstall

    process.log_as_json("info")
    asyncio.run(uninstall.run(process.read_settings()))


def main() -> None:
    try:
        app(prog_name="rollcage")
    except RollcageError as error:
        sys.exit(f"error: {error}")
