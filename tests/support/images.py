"""Other images for the local cluster."""

import asyncio
import hashlib
import json
import sys
import tarfile

from rollcage.local import layout
from rollcage.local.provision import images
from rollcage.local.shell import run
from tests.support.lab import command


async def load_busybox_as(folder, tag, config=None, files=None):
    archive = variant(folder, tag, config, files=files)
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


def variant(folder, tag, config, target="busybox", files=None):
    """An archive of one of Rollcage's images, with another name, configuration and more files."""
    listing = _unpack(target, root := folder / "image")
    image = json.loads((root / listing["Config"]).read_text())
    image["config"] = image["config"] if config is None else config
    if files:
        with tarfile.open(more := root / "more.tar", "w") as layer:
            for name, text in files.items():
                (folder / name).write_text(text)
                layer.add(folder / name, name)
        listing["Layers"].append(more.name)
        digest = hashlib.sha256(more.read_bytes()).hexdigest()
        image["rootfs"]["diff_ids"].append(f"sha256:{digest}")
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
