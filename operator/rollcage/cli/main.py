"""The commands and their options. Each imports what it needs, so that --help is quick."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcage import __version__
from rollcage.cli.plan import plan
from rollcage.errors import RollcageError

if TYPE_CHECKING:
    from rollcage.cli.target import Target

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
local = typer.Typer(no_args_is_help=True)
app.add_typer(local, name="local", help="A real two-node cluster on this machine.")
app.command()(plan)

Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The kubeconfig's, if omitted.")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Kubeconfig = Annotated[Path | None, typer.Option(help="Instead of $KUBECONFIG.")]
Store = Annotated[
    str | None, typer.Option(help="Read this folder or s3://, gs:// or az:// URL, with no cluster.")
]
EpisodeOrBatch = Annotated[str, typer.Argument(help="An episode, or a batch to pick one from.")]
TaskId = Annotated[str | None, typer.Option(help="Picks from a batch.")]
Rollout = Annotated[int | None, typer.Option(min=0, help="Picks from a batch.")]
_IN_PODS = "What the chart's pods run"


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


class RowFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"
    PARQUET = "parquet"


class Demo(StrEnum):
    HUMANEVAL = "humaneval"
    REWARD_MODEL = "reward-model"


class Provider(StrEnum):
    AUTO = "auto"
    LOCAL = "local"
    KIND = "kind"


Output = Annotated[Format, typer.Option("--output", "-o")]


def _target(kubeconfig: Path | None, context: str | None, namespace: str | None) -> "Target":
    from rollcage.cli.target import Target

    return Target(kubeconfig, context, namespace)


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
        raise typer.Exit(runs.run(_target(kubeconfig, context, namespace), documents))


@app.command()
def results(
    batch: Annotated[str, typer.Argument(help="A RolloutBatch, or a lone EpisodeSandbox.")],
    output: Annotated[RowFormat, typer.Option("--output", "-o")] = RowFormat.TABLE,
    file: Annotated[
        Path | None, typer.Option(help="Write here. Its suffix can replace -o.")
    ] = None,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a row for each episode, from the results store if the batch is gone."""
    from rollcage.cli import results

    results.results(_target(kubeconfig, context, namespace), store, batch, output.value, file)


@app.command()
def logs(
    name: EpisodeOrBatch,
    task: TaskId = None,
    rollout: Rollout = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="While it runs.")] = False,
    output: Output = Format.TABLE,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print what an episode's commands have printed, while it runs and afterwards."""
    from rollcage.cli import results

    target, choice = _target(kubeconfig, context, namespace), results.Choice(name, task, rollout)
    results.logs(target, store, choice, follow, output is Format.JSONL)


@app.command()
def artifacts(
    name: EpisodeOrBatch,
    folder: Path,
    task: TaskId = None,
    rollout: Rollout = None,
    store: Store = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Unpack an episode's stored artifacts into a folder."""
    from rollcage.cli import results

    target, choice = _target(kubeconfig, context, namespace), results.Choice(name, task, rollout)
    results.artifacts(target, store, choice, folder)


@app.command("exec")
def execute(
    episode: str,
    command: Annotated[list[str], typer.Argument(help="After --, as with kubectl.")],
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Pass standard input on.")] = False,
    timeout: Annotated[float | None, typer.Option(help="In seconds.")] = None,
    user: str | None = None,
    cwd: str | None = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command in a running episode. Exits as it did, or with 124 if it timed out."""
    from rollcage.cli import control

    target, given = _target(kubeconfig, context, namespace), sys.stdin.buffer if stdin else None
    status = control.execute(
        target, episode, command, {"timeout": timeout, "user": user, "cwd": cwd, "stdin": given}
    )
    raise typer.Exit(status)


@app.command()
def cancel(
    names: Annotated[list[str], typer.Argument(help="Batches or episodes.")],
    message: Annotated[str, typer.Option(help="For the verdicts.")] = "cancelled from the CLI",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """End what is unfinished as Cancelled. Verdicts that are in stay."""
    from rollcage.cli import control

    control.cancel(_target(kubeconfig, context, namespace), names, message)


@app.command()
def doctor(
    output: Output = Format.TABLE,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for a canary to start.")] = 120,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check that a cluster can run episodes, and contain them. Exits with 1 if a check fails."""
    from rollcage.cli import doctor

    target = _target(kubeconfig, context, namespace)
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

    inside = {"KUBECONFIG": str(layout.INNER_KUBECONFIG), "ROLLCAGE_ROUTE": "direct"}
    env = shell.environment() | inside
    os.execvpe("nsenter", [*processes.in_network(), *command], env)


@app.command(rich_help_panel=_IN_PODS)
def operator(host: str = "0.0.0.0", port: int = 8080, log_level: str = "info") -> None:
    """Run the operator."""
    import asyncio

    from rollcage.controllers import main, process

    process.log_as_json(log_level)
    asyncio.run(main.run(process.read_settings(), host, port))


@app.command(rich_help_panel=_IN_PODS)
def gateway(
    store: Annotated[str, typer.Option(help="The results store: a folder or a URL.")],
    host: str = "0.0.0.0",
    port: int = 8080,
    log_level: str = "info",
) -> None:
    """Run the gateway."""
    import asyncio

    from rollcage.controllers import process
    from rollcage.gateway import main

    process.log_as_json(log_level)
    asyncio.run(main.run(process.read_settings(), store, host, port))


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
def gpu_monitor(
    node: Annotated[str, typer.Option(help="This node's name.")],
    namespace: Annotated[
        list[str] | None, typer.Option(help="Repeatable. All, if omitted.")
    ] = None,
    checkpoint: Path = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"),
    host: str = "0.0.0.0",
    port: int = 8080,
) -> None:
    """Serve the metrics of this node's GPUs, and say which episode has each."""
    import asyncio

    from rollcage.controllers import gpu_monitor

    asyncio.run(gpu_monitor.run(node, namespace or [], checkpoint, host, port))


@app.command(rich_help_panel=_IN_PODS)
def release_finalizers() -> None:
    """Delete Rollcage's pods and remove Rollcage's finalizers, once the operator is gone."""
    import asyncio

    from rollcage.controllers import process, uninstall

    process.log_as_json("info")
    asyncio.run(uninstall.run(process.read_settings()))


def main() -> None:
    try:
        app(prog_name="rollcage")
    except RollcageError as error:
        sys.exit(f"error: {error}")
