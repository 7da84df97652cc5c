"""Variants of the busybox image, for the local cluster."""

import json
import sys
import tarfile

from rollcage.local import layout
from tests.support.lab import command


async def load_busybox_as(folder, tag, config):
    await command(
        sys.executable, "-m", "rollcage", "local", "load", with_config(folder, tag, config)
    )
    return tag


def with_config(folder, tag, config):
    """An archive of the busybox image, with another name and configuration."""
    with tarfile.open(next(layout.IMAGES.glob("busybox-*.tar"))) as source:
        source.extractall(folder / "image", filter="data")
    (listing,) = json.loads((folder / "image/manifest.json").read_text())
    image = json.loads((folder / "image" / listing["Config"]).read_text()) | {"config": config}
    (folder / "image/own.json").write_text(json.dumps(image))
    listing |= {"Config": "own.json", "RepoTags": [tag]}
    (folder / "image/manifest.json").write_text(json.dumps([listing]))
    with tarfile.open(folder / "own.tar", "w") as archive:
        for entry in (folder / "image").iterdir():
            archive.add(entry, entry.name)
    return folder / "own.tar"
