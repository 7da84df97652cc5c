"""frameworks.py [FOLDER...] [-- PYTEST_ARGUMENT...]: runs the tests in tests/frameworks.

No two frameworks fit in one environment, so each folder gets its own, in Rollcage's cache. It is
made from the folder's requirements.txt, and from its python-version if it has one.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from rollcage.local import layout
from rollcage.local.provision import tools

CHECKOUT = Path(__file__).resolve().parents[1]
FRAMEWORKS = CHECKOUT / "tests" / "frameworks"
DEFAULT_PYTHON = "3.11"


def find_python(version: str) -> Path:
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return Path(sys.executable)
    return tools.install_apart(f"python={version}") / "python"


def prepare(folder: Path) -> Path:
    """Returns the folder of the environment's programs."""
    wish = folder / "python-version"
    version = wish.read_text().strip() if wish.exists() else DEFAULT_PYTHON
    home = layout.CACHE / "frameworks" / f"{folder.name}-{version}"
    requirements, record = folder / "requirements.txt", home / "rollcage-installed"
    inputs = requirements.read_bytes() + (CHECKOUT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(inputs + bytes(CHECKOUT)).hexdigest()
    if not record.exists() or record.read_text() != digest:
        print(f"Installing {folder.name} into {home}", flush=True)
        if not (home / "bin" / "pip").exists():
            subprocess.run([find_python(version), "-m", "venv", home], check=True)
        packages = ["--editable", CHECKOUT, "pytest", "pytest-asyncio", "-r", requirements]
        install = [home / "bin" / "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, *packages], check=True)
        record.write_text(digest)
    return home / "bin"


def passes(folder: Path, arguments: list[str]) -> bool:
    try:
        programs = prepare(folder)
    except subprocess.CalledProcessError:
        return False
    env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [programs / "python", "-m", "pytest", folder, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=env, check=False).returncode == 0


def main(words: list[str]) -> None:
    split = words.index("--") if "--" in words else len(words)
    known = sorted(path.parent.name for path in FRAMEWORKS.glob("*/requirements.txt"))
    names = [Path(word).name for word in words[:split]] or known
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"No tests for {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    if failed := [name for name in names if not passes(FRAMEWORKS / name, words[split + 1 :])]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
