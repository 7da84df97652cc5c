"""Python packages for the cluster and the demo. Nothing is added to the user's environment."""

import importlib
import sys
from importlib.util import find_spec

from rollcage.local import layout
from rollcage.local.shell import run


def pip() -> list[str]:
    """The command that runs pip, which the environments of uv and pipx do not have."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    home = layout.LIBRARIES / f"pip-{sys.implementation.cache_tag}"
    if not ((home / "bin/pip").exists() and (home / "bin/python").exists()):
        run(sys.executable, "-m", "venv", "--clear", home)
    return [str(home / "bin/python"), "-m", "pip"]


def provide(module: str, package: str) -> None:
    """Makes a module importable, from the cache if need be, without its package's dependencies."""
    if find_spec(module):
        return
    folder = layout.LIBRARIES / package
    if not (folder / module).exists():
        pinned = ("--constraint", layout.checkout() / "requirements/constraints.txt")
        run(*pip(), "install", "--no-deps", "--upgrade", "--target", folder, *pinned, package)
    sys.path.append(str(folder))
    importlib.invalidate_caches()
