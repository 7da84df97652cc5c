"""The commands that the chart's pods run. Each needs its own extra, and imports it on use."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

# For an empty host asyncio opens a socket for IPv4 and one for IPv6, or whichever the kernel has.
Host = Annotated[
    str, typer.Option(help="The address to listen on. All, IPv4 and IPv6, if omitted.")
]


def operator(host: Host = "", port: int = 8080, log_level: str = "info") -> None:
    """Run the operator."""
    import asyncio

    from rollcage.controllers import main
    from rollcage.controllers.runtime import process

    process.log_as_json(log_level)
    process.allow_deepest_objects()
    asyncio.run(main.run(process.read_settings(), host, port))


def gateway(
    store: Annotated[str, typer.Option(help="The results store: a folder or a URL.")],
    host: Host = "",
    port: int = 8080,
    log_level: str = "info",
) -> None:
    """Run the gateway."""
    import asyncio

    from rollcage.controllers.runtime import process
    from rollcage.e2b_api import server
    from rollcage.gateway import main

    process.log_as_json(log_level)
    settings = process.read_settings()

    async def run() -> None:
        async with server.serving_if_configured(settings, host, f"http://localhost:{port}"):
            await main.run(settings, store, host, port)

    asyncio.run(run())


def proxy(
    configuration: Annotated[Path, typer.Option(help="Where to write Squid's.")],
    log_level: str = "info",
) -> None:
    """Tell Squid which hosts each sandbox may reach."""
    import asyncio

    from rollcage.controllers.runtime import platform, process
    from rollcage.proxy import main

    process.log_as_json(log_level)
    asyncio.run(main.run(platform.with_own_network(process.read_settings()), configuration))


def verifier(
    model: Annotated[str, typer.Option(help="A name on the hub, or a path.")],
    allow_cpu: Annotated[bool, typer.Option("--allow-cpu")] = False,
    host: Host = "",
    port: int = 8000,
) -> None:
    """Serve a sequence-classification model."""
    from rollcage.verifier import server

    server.serve(model, allow_cpu, host, port)


def gpu_monitor(
    node: Annotated[str, typer.Option(help="This node's name.")],
    namespace: Annotated[
        list[str] | None, typer.Option(help="Repeatable. All, if omitted.")
    ] = None,
    checkpoint: Path = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"),
    host: Host = "",
    port: int = 8080,
) -> None:
    """Serve the metrics of this node's GPUs, and say which episode has each."""
    import asyncio

    from rollcage.controllers.usage import gpu_monitor

    asyncio.run(gpu_monitor.run(node, namespace or [], checkpoint, host, port))


def release_finalizers() -> None:
    """Delete Rollcage's pods and remove Rollcage's finalizers, once the operator is gone."""
    import asyncio

    from rollcage.controllers import uninstall
    from rollcage.controllers.runtime import process

    process.log_as_json("info")
    process.allow_deepest_objects()
    asyncio.run(uninstall.run(process.read_settings()))


COMMANDS: tuple[Callable[..., None], ...] = (
    operator,
    gateway,
    proxy,
    verifier,
    gpu_monitor,
    release_finalizers,
)
