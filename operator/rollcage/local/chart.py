"""Installs the chart on a development cluster, with the images that were built for it."""

import json
from collections.abc import Mapping
from pathlib import Path

import yaml

from rollcage.local import layout
from rollcage.local.provision import images
from rollcage.local.shell import run

RELEASE = "rollcage"
NAMESPACE = "rollcage-system"


def runtime_class(name: str, handler: str) -> dict[str, object]:
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    return {**kind, "metadata": {"name": name}, "handler": handler}


def install(
    kubeconfig: Path,
    *,
    handlers: Mapping[str, str],
    e2b_port: int,
    e2b_node_port: int = 0,
    results: Mapping[str, object] | None = None,
    builds: Mapping[str, object] | None = None,
) -> None:
    """`handlers` has each RuntimeClass to create, the default first. The rest are chart values.

    `e2b_port` is the one on this machine's loopback that leads to E2B's API.
    """
    classes = "\n".join(json.dumps(runtime_class(*each)) for each in handlers.items())
    run("kubectl", f"--kubeconfig={kubeconfig}", "apply", "-f", "-", stdin=classes)
    # The tag never changes, so this is what rolls the pods when their source does.
    source = {"podAnnotations": {"rollcage.dev/source": images.fingerprint("operator")}}
    values = {
        "images": {name: images.name(name) for name in ("operator", "agent", "verifier", "tools")},
        "operator": source,
        "gateway": source,
        "proxy": source | {"replicas": 1},
        "builds": builds or {},
        "e2b": {
            "url": f"http://127.0.0.1:{e2b_port}",
            "domain": f"localhost:{e2b_port}",
            "nodePort": e2b_node_port,
            # Templates ask for whole cores, which would fill a node. The limit is unchanged.
            "sandbox": {"image": images.name("python"), "resources": {"cpu": "5m"}},
        },
        "results": results or {},
        "sandbox": {
            "runtimeClassName": next(iter(handlers)),
            "allowedRuntimeClasses": list(handlers),
            # Two nodes of two cores hold 512 of these. The limits are unchanged.
            "defaultRequests": {"cpu": "5m", "memory": "16Mi", "disk": "16Mi"},
            # With such small requests, nothing else keeps starts from swamping the cores.
            "maxStarting": 12,
        },
        "verifier": {
            "cacheVolume": {"hostPath": {"path": str(layout.MODELS)}},
            "env": {"HF_HUB_OFFLINE": "1"},
            "resources": {"cpu": "250m", "memory": "3Gi"},
        },
        "costs": {
            "rateCard": yaml.safe_load(
                (layout.checkout() / "manifests/rate-card.yaml").read_text()
            ),
            "energy": {"carbonGramsPerKwh": 400},
        },
    }
    # Helm 4 would otherwise refuse to undo a `kubectl scale`.
    force = [] if run("helm", "version", "--short").startswith("v3") else ["--force-conflicts"]
    run(
        *("helm", "upgrade", "--install", RELEASE, layout.checkout() / "charts/rollcage"),
        *("--kubeconfig", kubeconfig, "--namespace", NAMESPACE, "--create-namespace"),
        *("--values", "-", "--wait", "--timeout", "3m", *force),
        "--reset-then-reuse-values",  # what the user has set with Helm stays set
        stdin=json.dumps(values),
    )
