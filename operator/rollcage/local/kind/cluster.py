"""`rollcage local` on kind: brings the cluster up and down, and loads images into it."""

from collections.abc import Sequence
from pathlib import Path

from rollcage.api import names
from rollcage.errors import RollcageError
from rollcage.local import chart, layout
from rollcage.local.kind import gvisor, nodes, tools
from rollcage.local.provision import images
from rollcage.local.provision.models import check_can_download, download_models
from rollcage.local.shell import Say, file_lock, run

# An attestation holds the time, so each build would look new to `kind load`.
_SAME_SOURCE_SAME_IMAGE = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}


def up(say: Say, *, models: Sequence[str] = ()) -> Path:
    """Does whatever is still missing, and returns the kubeconfig."""
    tools.require("kubectl", "helm")
    tools.require_new_kind()
    check_can_download(models)
    tags = {target: images.name(target) for target in images.STANDARD}
    if models:
        tags["verifier"] = images.name("verifier")
    with file_lock("kind"):
        download_models(models, say)
        for target, tag in tags.items():
            say(f"Building {tag}")
            build = ("build", f"--target={target}", f"--tag={tag}", layout.checkout())
            run("docker", *build, env=_SAME_SOURCE_SAME_IMAGE)
        nodes.start(say)
        say("Loading the images that changed")
        for tag in tags.values():  # given several, kind sends them all if one has changed
            tools.kind("load", "docker-image", tag)
        handlers = gvisor.usable_handlers(say)
        say(f"Installing the chart. Sandboxes run under {next(iter(handlers))}.")
        chart.install(tools.KUBECONFIG, handlers=handlers, e2b_port=names.E2B_PORT)
    return tools.KUBECONFIG


def down() -> None:
    tools.require()
    with file_lock("kind"):
        nodes.remove()


def kubeconfig() -> Path:
    _require_running()
    if not tools.KUBECONFIG.exists():
        nodes.export_kubeconfig()
    return tools.KUBECONFIG


def load(archive: Path) -> None:
    """Imports a docker-archive or an OCI archive on every node."""
    _require_running()
    tools.kind("load", "image-archive", archive.resolve())


def _require_running() -> None:
    tools.require()
    if {node.state for node in nodes.find()} != {"running"}:
        raise RollcageError("The kind cluster is not running. Start it with `rollcage local up`.")
