"""The command line: which commands there are, and how each one ends."""

import io
import os
import sys
from enum import StrEnum
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from rollcage import __version__
from rollcage.cli.commands import cluster, episodes, pods
from rollcage.cli.commands.check import check
from rollcage.cli.commands.run import run
from rollcage.cli.options import Context, Kubeconfig, Namespace
from rollcage.cli.plan import plan
from rollcage.cli.report import report
from rollcage.errors import RollcageError

# As a shell reports SIGINT and SIGPIPE.
EXIT_INTERRUPTED, EXIT_CLOSED_PIPE = 130, 141
_EXTRAS = {
    **dict.fromkeys(("kopf", "pythonjsonlogger"), "`operator`"),
    **dict.fromkeys(("pynvml", "torch", "transformers"), "`verifier`"),
    "prometheus_client": "`operator` or `verifier`",
}


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:  # typer would exit with 1, which reads as a failure
            _discard_output()
            raise typer.Exit(EXIT_CLOSED_PIPE) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
    # In a pipe, help and usage errors have no boxes.
    rich_markup_mode="rich" if sys.stdout.isatty() and sys.stderr.isatty() else None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        version()
        raise typer.Exit


@app.callback()
def _root(
    ctx: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Sandboxed RL rollouts for LLM agents, on Kubernetes."""
    # As with kubectl, these may also come before the command.
    given = {"namespace": namespace, "context": context, "kubeconfig": kubeconfig}
    if given := {option: value for option, value in given.items() if value}:
        if ctx.invoked_subcommand in ("demo", "local"):
            raise typer.BadParameter(f"{ctx.invoked_subcommand} uses this machine's own cluster.")
        ctx.default_map = {str(ctx.invoked_subcommand): given}


def completion(shell: Shell) -> None:
    """Print a completion script: source <(rollcage completion bash)."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    variable = "_ROLLCAGE_COMPLETE"
    print(get_completion_script(prog_name="rollcage", complete_var=variable, shell=shell.value))


def version() -> None:
    """Print the version."""
    print(f"rollcage {__version__}")


app.command()(run)
app.command()(check)
app.command()(episodes.results)
app.command()(episodes.logs)
app.command()(episodes.artifacts)
app.command("exec")(episodes.execute)
app.command()(episodes.release)
app.command()(episodes.cancel)
app.command()(plan)
app.command()(report)
app.command()(cluster.doctor)
app.command()(cluster.demo)
app.command()(completion)
app.command()(version)
app.add_typer(cluster.local, name="local")
for _command in pods.COMMANDS:
    app.command(rich_help_panel="What the chart's pods run")(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a task's script
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rollcage")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except RollcageError as error:
        _fail(str(error))
    except OSError as error:  # a full disk, a port in use, a missing program
        _discard_output()
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(str(error.name))) is None:
            raise
        _fail(f"This needs {error.name}. Install Rollcage with its {extra} extra.")


def _fail(message: str) -> NoReturn:
    """The message may quote a file or a sandbox, which must not steer the terminal."""
    safe = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in message)
    sys.exit(f"error: {safe}")


def _discard_output() -> None:
    """Or Python would try to write the rest again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
