import hashlib
import io
import json
import sys
import tarfile

import pytest

from rollcage.local import layout
from tests.support.lab import command

# The checks add users and list processes, which the cluster's own images cannot.
TAG, PACKAGES = "localhost/rollcage-test-accounts:dev", "adduser,procps"


@pytest.fixture(scope="session")
async def image_with_accounts(tmp_path_factory):
    archive = layout.CACHE / "frameworks" / f"image-{PACKAGES}.tar"
    if not archive.exists():
        root = tmp_path_factory.mktemp("image") / "root.tar"
        await command(
            *("unshare", "--mount", "mmdebstrap", "--variant=essential", f"--include={PACKAGES}"),
            *("--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*"),
            *("bookworm", root),
        )
        pack(root, archive.with_suffix(".draft")).rename(archive)
    await command(sys.executable, "-m", "rollcage", "local", "load", archive)
    return TAG


def pack(root, target):
    layer = f"sha256:{hashlib.sha256(root.read_bytes()).hexdigest()}"
    with tarfile.open(next(layout.IMAGES.glob("busybox-*.tar"))) as busybox:
        (listing,) = json.load(busybox.extractfile("manifest.json"))
        architecture = json.load(busybox.extractfile(listing["Config"]))["architecture"]
    documents = {
        "manifest.json": [{"Config": "config.json", "RepoTags": [TAG], "Layers": ["root.tar"]}],
        "config.json": {
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": ["PATH=/usr/sbin:/usr/bin"], "WorkingDir": "/tmp", "Cmd": ["sh"]},
            "rootfs": {"type": "layers", "diff_ids": [layer]},
        },
    }
    with tarfile.open(target, "w") as archive:
        archive.add(root, "root.tar")
        for name, document in documents.items():
            entry, data = tarfile.TarInfo(name), json.dumps(document).encode()
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return target
