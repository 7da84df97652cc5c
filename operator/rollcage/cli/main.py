"""The command line: which commands there are, and how each one ends."""

import io
import os
import sys
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperGroup

from rollcage import __version__
from rollcage.cli import loading, servers
from rollcage.cli.cluster import local
from rollcage.cli.options import Context, Kubeconfig, Namespace
from rollcage.errors import RollcageError
from rollcage.text import printable

# Each command's module, in the order of `rollcage --help`.
_MODULES = {
    "run": "batches.run",
    "check": "batches.check",
    "build": "batches.build",
    "results": "results.rows",
    "logs": "results.logs",
    "artifacts": "results.artifacts",
    "regrade": "results.regrade",
    "exec": "batches.exec",
    "release": "batches.release",
    "cancel": "batches.cancel",
    "plan": "runs.plan",
    "report": "runs.report",
    "show": "runs.show",
    "e2b": "cluster.e2b",
    "doctor": "cluster.doctor",
    "demo": "cluster.demo",
}
# In a pipe, help and usage errors have no boxes.
_MARKUP: Literal["rich"] | None = "rich" if sys.stdout.isatty() and sys.stderr.isatty() else None
# As a shell reports SIGINT and SIGPIPE.
EXIT_INTERRUPTED, EXIT_CLOSED_PIPE = 130, 141
_EXTRAS = {
    **dict.fromkeys(("kopf", "pythonjsonlogger"), "`operator`"),
    **dict.fromkeys(("pynvml", "torch", "transformers"), "`verifier`"),
    "prometheus_client": "`operator` or `verifier`",
}


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Puts the real command in place of the stub that only lists it in the help."""
        if module := _MODULES.get(name := args[0]):
            alone = typer.Typer(add_completion=False, rich_markup_mode=_MARKUP)
            alone.command(name, help=self.commands[name].help)(loading.load(module))
            self.commands[name] = typer.main.get_command(alone)
        return super().resolve_command(ctx, args)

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
    rich_markup_mode=_MARKUP,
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


def completion(shell: Literal["bash", "zsh", "fish", "powershell"]) -> None:
    """Print a completion script: source <(rollcage completion bash)."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    variable = "_ROLLCAGE_COMPLETE"
    print(get_completion_script(prog_name="rollcage", complete_var=variable, shell=shell))


def version() -> None:
    """Print the version."""
    print(f"rollcage {__version__}")


for _name, _module in _MODULES.items():
    app.command(_name, help=loading.help_of(_module))(lambda: None)
app.command()(completion)
app.command()(version)
app.add_typer(local.app, name="local")
for _command in servers.COMMANDS:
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
    sys.exit("error: " + printable(message, keep="\n\t"))


def _discard_output() -> None:
    """Otherwise Python flushes stdout again as it exits, and prints a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
