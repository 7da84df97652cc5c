"""Other images for the local cluster."""

import asyncio
import json
import sys
import tarfile

from rollcage.local import layout
from rollcage.local.provision import images
from rollcage.local.shell import run
from tests.support.lab import command


async def load_busybox_as(folder, tag, config=None):
    archive = variant(folder, tag, config)
    await command(sys.executable, "-m", "rollcage", "local", "load", archive)
    return tag


async def load_debian(folder, tag, packages, files=None, env=()):
    """Debian with those packages, and the contents of the folder `files` in its root."""

    def build():
        options = ("--variant=essential", "--dpkgopt=force-unsafe-io", f"--include={packages}")
        root = folder / "root.tar"
        run("unshare", "--mount", "mmdebstrap", *options, images._DEBIAN_RELEASE, root)
        container = images._buildah("from", "scratch")
        for source in filter(None, (root, files)):
            images._buildah("add", container, source, "/")
        images._buildah("config", *(f"--env={each}" for each in (images._PATH, *env)), container)
        images._buildah("commit", "--rm", container, f"docker-archive:{archive}:{tag}")

    archive = folder / "debian.tar"
    await asyncio.to_thread(build)
    await command(sys.executable, "-m", "rollcage", "local", "load", archive)
    return tag


def variant(folder, tag, config, target="busybox"):
    """An archive of one of Rollcage's images, with another name and configuration."""
    listing = _unpack(target, root := folder / "image")
    image = json.loads((root / listing["Config"]).read_text())
    image["config"] = image["config"] if config is None else config
    (root / "own.json").write_text(json.dumps(image))
    listing |= {"Config": "own.json", "RepoTags": [tag]}
    (root / "manifest.json").write_text(json.dumps([listing]))
    with tarfile.open(folder / "own.tar", "w") as archive:
        for entry in root.iterdir():
            archive.add(entry, entry.name)
    return folder / "own.tar"


def _unpack(target, folder):
    with tarfile.open(next(layout.IMAGES.glob(f"{target}-*.tar"))) as source:
        source.extractall(folder, filter="data")
    (listing,) = json.loads((folder / "manifest.json").read_text())
    return listing
