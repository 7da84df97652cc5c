"""Builds the browser example's image with no registry, and loads it into the local cluster.

python -m tests.support.browser_image
"""

import hashlib
import sys
import tempfile
from pathlib import Path

from rollcage.local import layout
from rollcage.local.provision import images
from rollcage.local.shell import run

NAME = "localhost/rollcage-browser:dev"
FOLDER = layout.checkout() / "examples" / "browser"


def make_base():
    """Debian with apt, which the cluster's own images lack."""
    with tempfile.TemporaryDirectory(dir=layout.CACHE) as folder:
        root = Path(folder, "root.tar")
        options = ("--variant=apt", "--dpkgopt=force-unsafe-io")
        run("unshare", "--mount", "mmdebstrap", *options, images._DEBIAN_RELEASE, root)
        images._commit_base("debian", "scratch", root, "/", '["bash"]')


def build(archive):
    if not images._has_base("debian"):
        make_base()
    images._buildah(
        *("bud", "--isolation=chroot", "--pull-never", "--format=docker", f"--tag={NAME}"),
        *(f"--build-arg=BASE_IMAGE={images._base('debian')}", FOLDER),
    )
    for old in layout.IMAGES.glob("browser-*"):
        old.unlink()
    draft = archive.with_suffix(".draft")
    images._buildah("push", NAME, f"docker-archive:{draft}:{NAME}")
    draft.rename(archive)


def load():
    digest = hashlib.sha256((FOLDER / "Dockerfile").read_bytes()).hexdigest()[:12]
    if not (archive := layout.IMAGES / f"browser-{digest}.tar").exists():
        build(archive)
    run(sys.executable, "-m", "rollcage", "local", "load", archive)
    return NAME


if __name__ == "__main__":
    print(load())
