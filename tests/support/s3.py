"""A real S3 server, SeaweedFS, inside the local cluster's network."""

import asyncio
import json
import subprocess

from rollcage.local import layout, processes
from rollcage.local.provision import tools
from tests.support.lab import command, until

_PORT = 8333
_KEYS = {"accessKey": "test-access-key", "secretKey": "test-secret-key"}
URL = "s3://results/below"
ENV = {
    "AWS_ENDPOINT": f"http://{layout.CONTROL_PLANE_IP}:{_PORT}",
    "AWS_ALLOW_HTTP": "true",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
    "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
}


class Server:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        self._weed = tools.install_apart("seaweedfs=4") / "weed"
        identity = {"name": "test", "credentials": [_KEYS], "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    async def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [
                    *(*processes.in_network(), self._weed, "server", f"-dir={self._folder}"),
                    *(f"-ip={layout.CONTROL_PLANE_IP}", "-master.volumeSizeLimitMB=64"),
                    *("-s3", f"-s3.port={_PORT}", f"-s3.config={self._folder / 's3.json'}"),
                    *("-volume.max=32", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
                ],
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )

        async def has_bucket():
            assert self._process.poll() is None, (self._folder / "log").read_text()
            login = ("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(_KEYS.values()))
            curl = ("curl", "--silent", "--noproxy", "*", "-w", "%{http_code}", "-X", "PUT", *login)
            url = f"{ENV['AWS_ENDPOINT']}/results"
            answer = await command(*processes.in_network(), *curl, url, check=False)
            return answer.stdout[-3:] in ("200", "409")

        await until(has_bucket, "the S3 server")

    async def stop(self):
        self._process.kill()
        await asyncio.to_thread(self._process.wait)
