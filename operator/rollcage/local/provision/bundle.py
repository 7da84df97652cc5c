"""Makes a source tree of an installed wheel, which carries the Dockerfile, chart and agent."""

import functools
import hashlib
import shutil
import tempfile
from pathlib import Path

_FOLDER = "_bundle"


def is_in(package: Path) -> bool:
    return (package / _FOLDER).is_dir()


@functools.cache
def unpack(package: Path, parent: Path) -> Path:
    """The tree is named after its content, so installs of different versions can share a cache."""
    files = {
        _place(file.relative_to(package)): file
        for file in sorted(package.rglob("*"))
        if file.is_file() and "__pycache__" not in file.relative_to(package).parts
    }
    digest = hashlib.sha256()
    for place, file in files.items():
        digest.update(bytes(place) + b"\0" + file.read_bytes())
    tree = parent / digest.hexdigest()[:12]
    if not tree.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            draft = Path(folder) / "tree"
            for place, file in files.items():
                (draft / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / place)
            try:
                draft.rename(tree)
            except OSError:
                if not tree.exists():  # otherwise another process was first
                    raise
    return tree


def _place(file: Path) -> Path:
    return file.relative_to(_FOLDER) if file.is_relative_to(_FOLDER) else "operator/rollcage" / file
