"""`rollcage local`: brings the cluster up and down, and loads images and models into it."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rollcage.errors import RollcageError
from rollcage.local import cgroups, chart, layout, pki, processes, registry
from rollcage.local.provision import images, tools
from rollcage.local.provision.models import check_can_download, download_models
from rollcage.local.shell import Say, file_lock, run, succeeds, wait_until

_KUBECTL = ("kubectl", f"--kubeconfig={layout.KUBECONFIG}", "--request-timeout=20s")
_GATEWAY_USER = 65532
_STARTED = layout.STATE / "started"


def up(say: Say, *, models: Sequence[str] = ()) -> Path:
    """Does whatever is still missing, and returns the kubeconfig."""
    tools.check_host()
    check_can_download(models)
    with file_lock("cluster"):
        tools.install(say)
        archives = images.build(images.STANDARD, say)
        if processes.find_cluster() is None or not _STARTED.exists():
            say("Starting the control plane and two nodes")
            _remove()
            _start()
        if not layout.E2B_PORT_FILE.exists():
            raise RollcageError(
                "An older Rollcage started this cluster. Run `rollcage local down`."
            )
        _load_if_changed(archives, say)
        advertise_gpus(layout.KUBECONFIG)
        say("Installing the chart")
        chart.install(
            layout.KUBECONFIG,
            handlers={"gvisor": "runsc", "runc": "runc"},
            e2b_port=int(layout.E2B_PORT_FILE.read_text()),
            e2b_node_port=layout.E2B_NODE_PORT,
            # Both nodes see this folder, and nothing here provisions volumes.
            results={"volume": {"hostPath": {"path": str(layout.RESULTS)}}},
            builds={
                "repository": f"{layout.REGISTRY}/tasks",
                "mirror": layout.REGISTRY,
                "plainHttp": True,
            },
        )
    if models:
        add_verifier(models, say)
    return layout.KUBECONFIG


def add_verifier(models: Sequence[str], say: Say) -> None:
    """The verifier's image holds torch, so it is built only for those who will use it."""
    with file_lock("verifier"):
        download_models(models, say)
        _load_if_changed(images.build(["verifier"], say), say)


def down() -> None:
    tools.check_host()
    with file_lock("cluster"):
        _remove()


def kubeconfig() -> Path:
    processes.require_cluster()
    return layout.KUBECONFIG


def load(archive: Path) -> None:
    for name in registry.push(archive):
        registry.pull(name)


def advertise_gpus(kubeconfig: Path) -> None:
    """Makes the scheduler and the kubelet place GPU pods, with no device behind them."""
    gpus = {"nvidia.com/gpu": str(layout.ADVERTISED_GPUS)}
    patch = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
    status = ("node", layout.GPU_NODE, "--subresource=status")
    run("kubectl", f"--kubeconfig={kubeconfig}", "patch", *status, f"--patch={patch}")


def _load_if_changed(archives: dict[str, Path], say: Say) -> None:
    for target, archive in archives.items():
        loaded = layout.STATE / f"loaded-{target}"
        if not loaded.exists() or loaded.read_text() != archive.name:
            say(f"Loading {images.name(target)}")
            registry.push(archive)  # and each node pulls it when it first needs it
            loaded.write_text(archive.name)


def _start() -> None:
    earlier_logs = layout.LOGS.with_name("logs-before")
    shutil.rmtree(earlier_logs, ignore_errors=True)
    if layout.LOGS.exists():
        layout.LOGS.rename(earlier_logs)
    for folder in (layout.STOPPED, layout.RUNNING, layout.LOGS, layout.MODELS):
        folder.mkdir(parents=True, exist_ok=True)
    layout.RESULTS.mkdir()
    os.chown(layout.RESULTS, _GATEWAY_USER, _GATEWAY_USER)
    pki.create()
    pki.write_kubeconfig(layout.INNER_KUBECONFIG, layout.CONTROL_PLANE_IP, layout.API_PORT)
    pki.write_kubeconfig(layout.KUBECONFIG, "127.0.0.1", processes.launch())

    def has_default_account() -> bool:
        if processes.find_cluster() is None:
            raise RollcageError(f"The cluster ended as it started. See {layout.LOGS}/cluster.log.")
        return succeeds(*_KUBECTL, "get", "serviceaccount", "default")

    wait_until(has_default_account, "the control plane")
    ready = ("wait", "--for=condition=Ready", "--timeout=5s", "node", *layout.NODES)
    wait_until(lambda: succeeds(*_KUBECTL, *ready), "both nodes to be ready")
    _STARTED.touch()


def _remove() -> None:
    processes.end_cluster()
    wait_until(cgroups.remove, "the cluster's cgroups to empty")
    if layout.STATE.exists():
        shutil.rmtree(layout.STATE)
    layout.KUBECONFIG.unlink(missing_ok=True)
