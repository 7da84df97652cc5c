"""Starts, finds and ends the cluster's processes, from outside its namespaces."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rollcage.errors import RollcageError
from rollcage.local import layout
from rollcage.local.shell import environment, wait_until

_CONTROL_PLANE = "rollcage.local.control_plane"


def launch() -> int:
    """Starts the cluster, detached. Returns the loopback port of its API server."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(("127.0.0.1", 0)) as e2b,
        (layout.LOGS / "cluster.log").open("ab") as log,
    ):
        layout.E2B_PORT_FILE.write_text(str(e2b.getsockname()[1]))
        subprocess.run(
            [
                *("setsid", "--fork", "unshare", "--net", "--mount", "--pid"),
                *("--fork", "--kill-child", "--mount-proc"),
                *(sys.executable, "-m", _CONTROL_PLANE, str(listener.fileno()), str(layout.STATE)),
                str(e2b.fileno()),
            ],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={**_without_proxies(environment()), "ROLLCAGE_CACHE_DIR": str(layout.CACHE)},
            pass_fds=[listener.fileno(), e2b.fileno()],
            check=True,
        )
        wait_until(find_cluster, "the cluster's first process", 10)
        return int(listener.getsockname()[1])


def find_cluster() -> int | None:
    """The cluster's first process, found by its arguments: a recorded id could be reused."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            argv = (process / "cmdline").read_bytes().split(b"\0")
            if argv[2:3] == [_CONTROL_PLANE.encode()] and argv[4:5] == [bytes(layout.STATE)]:
                return int(process.name)
    return None


def require_cluster() -> int:
    if (pid := find_cluster()) is None:
        raise RollcageError("The local cluster is not running. Start it with `rollcage local up`.")
    return pid


def end_cluster() -> None:
    """The kernel ends everything in a PID namespace with its first process."""
    if (pid := find_cluster()) is not None:
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: _has_ended(pid), "the cluster's processes to end")


def in_network() -> list[str]:
    """The prefix that runs a command where pod and Service addresses can be reached."""
    return ["nsenter", f"--target={require_cluster()}", "--net", "--"]


def on_node(node: str) -> list[str]:
    """The prefix that runs a command in a node's namespaces."""
    first = _node_process(node)
    if first is None:
        raise RollcageError(f"{node} is not running. See {layout.LOGS / node}.log.")
    return ["nsenter", f"--target={first}", "--net", "--mount", "--pid", "--"]


def stop(component: str) -> None:
    """Kills a component (apiserver, node1, node1-kubelet, ...), and keeps it stopped."""
    (layout.STOPPED / component).touch()
    wait_until(lambda: not (layout.RUNNING / component).exists(), f"{component} to stop")


def start(component: str) -> None:
    (layout.STOPPED / component).unlink(missing_ok=True)
    wait_until((layout.RUNNING / component).exists, f"{component} to start")


def _node_process(node: str) -> int | None:
    for wrapper in _children(require_cluster()):
        for pid in _children(wrapper):
            if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(f"\0{node}\0inside\0".encode()):
                return pid
    return None


def _children(parent: int) -> list[int]:
    pids = (int(process.name) for process in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _state_and_parent(pid)[1] == parent]


def _has_ended(pid: int) -> bool:
    return _state_and_parent(pid)[0] == "Z"


def _state_and_parent(pid: int) -> tuple[str, int]:
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def _without_proxies(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
