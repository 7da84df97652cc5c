"""Where the local cluster keeps its files, and the addresses inside it."""

import os
from pathlib import Path

from rollcage.errors import RollcageError
from rollcage.local.provision import bundle

CACHE = Path(
    os.environ.get("ROLLCAGE_CACHE_DIR")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollcage"
).absolute()

# Kept by `down`.
CONDA_TOOLS = CACHE / "tools"
DEBIAN_TOOLS = CACHE / "debian"
IMAGES = CACHE / "images"
LIBRARIES = CACHE / "libraries"
SOURCES = CACHE / "sources"
MODELS = CACHE / "models"
LOGS = CACHE / "logs"
KUBECONFIG = CACHE / "kubeconfig"

# Removed by `down`.
STATE = CACHE / "cluster"
PKI = STATE / "pki"
RESULTS = STATE / "results"
REGISTRY_DATA = STATE / "registry"
# containerd's hosts.toml for each registry, in a folder named after it. Read at each pull.
REGISTRY_HOSTS = STATE / "registry-hosts"
INNER_KUBECONFIG = STATE / "kubeconfig"
# Holds the port of this machine's loopback that leads to E2B's API.
E2B_PORT_FILE = STATE / "e2b-port"
# A file here, named after a component, keeps that component stopped.
STOPPED = STATE / "stopped"
# A file here, named after a component, holds its process id while it runs.
RUNNING = STATE / "running"

NODES = ("node1", "node2")
GPU_NODE = "node2"
ADVERTISED_GPUS = 2
CONTROL_PLANE_IP = "10.87.0.1"
API_PORT = 6443
E2B_NODE_PORT = 30081
REGISTRY = f"{CONTROL_PLANE_IP}:5000"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"


def node_ip(node: str) -> str:
    return f"10.87.0.{11 + NODES.index(node)}"


def pod_range(node: str) -> str:
    return f"10.{88 + NODES.index(node)}.0.0/16"


def kubelet_overrides(node: str) -> Path:
    """A folder of KubeletConfiguration drop-ins (*.conf), read when the kubelet starts."""
    return STATE / node / "kubelet.conf.d"


def search_path() -> str:
    ours = [CONDA_TOOLS / "bin", DEBIAN_TOOLS / "usr/bin", DEBIAN_TOOLS / "usr/sbin"]
    return os.pathsep.join([*map(str, ours), os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])


def checkout() -> Path:
    """The source tree, which holds the Dockerfile and the chart."""
    package = Path(__file__).resolve().parents[1]
    if bundle.is_in(package):
        return bundle.unpack(package, SOURCES)
    if not (package.parents[1] / "Dockerfile").is_file():
        raise RollcageError(
            "This copy of Rollcage lacks the files that the local cluster is built from. "
            "Install it with pip, from its wheel or its repository."
        )
    return package.parents[1]
