"""A command through E2B's API and client, against the same one by the SDK through the gateway.

rollcage local exec -- python -m benchmarks.e2b
"""

import asyncio
import statistics

import e2b

from benchmarks.bench import clean_lab, milliseconds, settle
from rollcage.api import names
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.local import chart
from tests.support.e2b import options, variables
from tests.support.lab import PYTHON

_CALLS = 200
# E2B's client uses a login shell unless it is told otherwise.
_SHELLS = (["/bin/bash", "-l", "-c"], ["/bin/bash", "-c"])


async def _gateway_host(kube: Kube) -> str:
    selector = f"{names.ROLE_LABEL}={names.GATEWAY_ROLE}"
    (pod,) = await kube.list(kinds.POD, chart.NAMESPACE, labelSelector=selector)
    return f"http://{pod['status']['podIP']}"


async def main() -> None:
    """The two take turns in one sandbox, both by the address of the gateway's pod."""
    async with Kube(await Credentials.load()) as kube, clean_lab(kube, "gvisor") as lab:
        host = await _gateway_host(kube)
        url = f"{host}:{names.E2B_PORT}"
        api = options(await variables(lab)) | {"api_url": url, "sandbox_url": url}
        async with (
            await e2b.AsyncSandbox.create(PYTHON, **api) as theirs,
            lab.client(gateway_url=f"{host}:{names.GATEWAY_PORT}") as client,
        ):
            ours = await client.attach(theirs.sandbox_id)
            await settle()
            samples = [
                [
                    await milliseconds(call)
                    for call in (
                        *(theirs.commands.run("true", shell=shell) for shell in _SHELLS),
                        *(ours.exec([*shell, "true"]) for shell in _SHELLS),
                    )
                ]
                for _ in range(_CALLS)
            ]
    medians = list(map(statistics.median, zip(*samples, strict=True)))
    for shell, by_e2b, by_sdk in zip(_SHELLS, medians[:2], medians[2:], strict=True):
        print(f"{' '.join(shell)}: {by_e2b:.1f} ms against {by_sdk:.1f} ms, {by_e2b / by_sdk:.2f}x")


if __name__ == "__main__":
    asyncio.run(main())
