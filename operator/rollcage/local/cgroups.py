"""Gives each node a cgroup tree of its own, on cgroup v1 or v2, and removes it afterwards."""

import hashlib
import os
from pathlib import Path

from rollcage.local import layout
from rollcage.local.shell import run, wait_until

ROOT = Path("/sys/fs/cgroup")
# Tied to the cache folder, so that `down` finds what a crash left, and nothing of anyone else's.
PREFIX = f"rollcage-{hashlib.sha256(bytes(layout.CACHE)).hexdigest()[:8]}"


def is_unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def enter(node: str) -> None:
    """Moves this process into the cgroup that the node will see as its root."""
    # As after a reboot. Left-over cgroups keep a new kubelet from becoming ready.
    wait_until(lambda: remove(f"{PREFIX}-{node}"), f"the old cgroups of {node} to empty")
    if is_unified():
        # Not below the caller's cgroup: one that holds processes cannot pass controllers down.
        _delegate(ROOT)
        _join(ROOT / f"{PREFIX}-{node}")
        return
    # Below the caller's own cgroups, so that the caller's limits still hold.
    for controllers, path in _hierarchies().items():
        group = ROOT / controllers.removeprefix("name=") / path.lstrip("/") / f"{PREFIX}-{node}"
        group.mkdir(exist_ok=True)
        if "cpuset" in controllers.split(","):
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())
        _join(group)


def mount(unified: bool) -> None:
    """Mounts the node's own tree, from inside its mount and cgroup namespaces."""
    if unified:
        run("mount", "-t", "cgroup2", "cgroup2", ROOT)
        _join(ROOT / "system")
        _delegate(ROOT)
        return
    run("mount", "-t", "tmpfs", "tmpfs", ROOT)
    for controllers in _hierarchies():
        folder = ROOT / controllers.removeprefix("name=")
        folder.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        run("mount", "-t", "cgroup", "-o", options, "cgroup", folder)
        if "," in controllers:
            for controller in controllers.split(","):
                (ROOT / controller).symlink_to(folder.name)
        # As under systemd. Beside the pods' cgroup, each of the runtime's threads would have the
        # weight of half of all pods, and starve them. The kubelet wants memory to match cpu.
        if {"cpu", "cpuacct", "memory"} & set(controllers.split(",")):
            _join(folder / "system")


def remove(prefix: str = PREFIX) -> bool:
    """Removes the nodes' trees. False if one still holds a dying process."""
    removed = True
    for folder, _, _ in os.walk(ROOT, topdown=False):
        if f"/{prefix}" in folder:
            try:
                Path(folder).rmdir()
            except OSError:
                removed = False
    return removed


def _hierarchies() -> dict[str, str]:
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in lines if controllers}


def _join(group: Path) -> None:
    group.mkdir(exist_ok=True)
    (group / "cgroup.procs").write_text("0")


def _delegate(group: Path) -> None:
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
