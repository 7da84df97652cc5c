"""The options of `rollcage check`."""

from pathlib import Path
from typing import Annotated

import typer

from rollcage.cli import options
from rollcage.cli.commands.manifest_options import Documents, DryRun, reads_manifest
from rollcage.cli.options import Context, Format, Kubeconfig, Namespace, Output


@reads_manifest
def check(
    documents: Documents,
    repeats: Annotated[
        int | None,
        typer.Option(min=1, help="How often to run each solution. Twice, if omitted."),
    ] = None,
    sound: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Write the sound tasks here, for --tasks."),
    ] = None,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Test tasks before training: with no policy, with their solutions, and with stock cheats.

    It takes what `run` takes, and passes over what only shapes a training step: rollouts, spares,
    min-tasks, deadline, run, step and stage. Exits with 5 if a task is unsound, and otherwise with
    3 if the cluster kept one from being checked.
    """
    from rollcage.cli import manifests

    if dry_run:
        manifests.show(documents, output)
    else:
        from rollcage.cli import checks

        target = options.target(kubeconfig, context, namespace)
        raise typer.Exit(checks.run(target, documents, repeats, sound, output))
