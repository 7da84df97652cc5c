"""The options of `rollcage run`."""

from typing import Annotated

import typer

from rollcage.cli import options
from rollcage.cli.commands.manifest_options import Documents, DryRun, reads_manifest
from rollcage.cli.options import Context, Format, Kubeconfig, Namespace, Output


@reads_manifest
def run(
    documents: Documents,
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option(help="Follow it to its end.")] = True,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Validate a manifest, apply it, show progress, and print the summary.

    Exits with 3 if an episode ended as StartFailed, ScoringFailed or Disrupted, and with 4 if a
    spend limit stopped a batch.
    """
    from rollcage.cli import manifests

    if dry_run:
        manifests.show(documents, output)
    else:
        from rollcage.cli import runs

        target = options.target(kubeconfig, context, namespace)
        raise typer.Exit(runs.run(target, documents, output, wait))
