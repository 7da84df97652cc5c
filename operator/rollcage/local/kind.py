"""The development cluster for machines with Docker. It has no gVisor."""

import json
from collections.abc import Sequence
from pathlib import Path

from rollcage.errors import RollcageError
from rollcage.local import chart, layout
from rollcage.local.provision import images
from rollcage.local.provision.models import download_models
from rollcage.local.shell import Say, run, succeeds

NAME = "rollcage"
KUBECONFIG = layout.CACHE / "kind-kubeconfig"


def up(say: Say, *, models: Sequence[str] = ()) -> Path:
    if not succeeds("kind", "version") or not succeeds("helm", "version"):
        raise RollcageError("The kind cluster needs `kind`, `helm` and `kubectl` on PATH.")
    say("Using kind, which has no gVisor: sandboxes run under the RuntimeClass `runc`")
    layout.MODELS.mkdir(parents=True, exist_ok=True)
    download_models(models, say)
    if NAME not in run("kind", "get", "clusters").split():
        config = (layout.checkout() / "manifests/kind.yaml").read_text()
        config = config.replace("/MODELS", json.dumps(str(layout.MODELS)))
        run("kind", "create", "cluster", "--config=-", f"--kubeconfig={KUBECONFIG}", stdin=config)
    run("kind", "export", "kubeconfig", f"--name={NAME}", f"--kubeconfig={KUBECONFIG}")
    for target in [*images.STANDARD, *(["verifier"] if models else [])]:
        say(f"Building and loading {images.name(target)}")
        tag = images.name(target)
        run("docker", "build", f"--target={target}", f"--tag={tag}", layout.checkout())
        run("kind", "load", "docker-image", f"--name={NAME}", tag)
    chart.install(KUBECONFIG, handlers={"runc": "runc"}, sandbox={})
    return KUBECONFIG
