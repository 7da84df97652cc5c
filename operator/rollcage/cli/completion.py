"""What a shell offers on Tab. A cluster that is slow or refuses gives nothing, and no error."""

import contextlib
import os
from pathlib import Path
from typing import Any

import typer

_PATIENCE_SECONDS = 3


def batches(ctx: typer.Context) -> list[str]:
    return _names(ctx, "RolloutBatch")


def batches_and_episodes(ctx: typer.Context) -> list[str]:
    return _names(ctx, "RolloutBatch", "EpisodeSandbox")


def namespaces(ctx: typer.Context) -> list[str]:
    return _names(ctx, "Namespace")


def contexts(ctx: typer.Context) -> list[str]:
    import yaml

    paths = _given(ctx, "kubeconfig") or os.environ.get("KUBECONFIG") or "~/.kube/config"
    found = []
    for path in str(paths).split(os.pathsep):
        with contextlib.suppress(OSError, yaml.YAMLError, LookupError, TypeError):
            config = yaml.safe_load(Path(path).expanduser().read_bytes())
            found += [str(context["name"]) for context in config["contexts"]]
    return found


def _given(ctx: typer.Context, option: str) -> Any:
    return ctx.params.get(option) or ctx.find_root().params.get(option)


def _names(ctx: typer.Context, *kind_names: str) -> list[str]:
    import asyncio

    from rollcage.cli.target import Target
    from rollcage.errors import RollcageError
    from rollcage.kube import kinds

    target = Target(*(_given(ctx, option) for option in ("namespace", "context", "kubeconfig")))
    found: list[str] = []

    async def gather() -> None:
        async with target.connect() as kube, asyncio.timeout(_PATIENCE_SECONDS):
            for name in kind_names:
                listed, _ = await kube.snapshot(kinds.BY_NAME[name], kube.namespace, {}, True)
                found.extend(obj["metadata"]["name"] for obj in listed)

    with contextlib.suppress(RollcageError, OSError):
        asyncio.run(gather())
    return found
