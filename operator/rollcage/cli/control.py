"""`rollcage exec`, `release` and `cancel`."""

import asyncio
import sys

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.cli import display, output
from rollcage.cli.results import Choice
from rollcage.cli.target import Target, existing, identity
from rollcage.errors import RollcageError
from rollcage.kube import kinds
from rollcage.results.follow import is_complete
from rollcage.results.rows import rows_of
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.sandbox.commands import ExecOptions

# As timeout(1) has it.
EXIT_TIMED_OUT = 124


def execute(target: Target, choice: Choice, command: list[str], options: ExecOptions) -> int:
    async def run() -> int:
        episode = await _episode(target, choice)
        client = AsyncClient(target.namespace, kubeconfig=target.kubeconfig, context=target.context)
        async with client:
            process = await (await client.attach(episode)).start(command, **options)
            try:
                async for stream, data in process:
                    (out := getattr(sys, stream).buffer).write(data)
                    out.flush()
            finally:
                done = await process.cancel()
        if done.truncated:
            display.say("The middle of the output was left out.")
        return EXIT_TIMED_OUT if done.exit_code is None else done.exit_code

    return asyncio.run(run())


async def _episode(target: Target, choice: Choice) -> str:
    async with target.connect() as kube:
        found = await existing(kube, choice.name)
        return str(choice.among(await rows_of(kube, found))["episode"])


def release(target: Target, given: list[str], form: str) -> None:
    async def run() -> list[Json]:
        async with target.connect() as kube:
            found = [await existing(kube, name) for name in dict.fromkeys(given)]
            if others := [obj for obj in found if obj["kind"] != kinds.BATCH.name]:
                name = others[0]["metadata"]["name"]
                raise RollcageError(f"{name} is an episode, and only a whole batch is released.")
            done = []
            for batch in found:
                name = batch["metadata"]["name"]
                if is_held := batch["spec"]["hold"] and not is_complete(batch):
                    await kube.merge(batch, {"spec": {"hold": False}})
                display.say(f"Released {name}" if is_held else f"{name} is not held.")
                done.append(identity(batch) | {"released": is_held})
            return done

    done = asyncio.run(run())
    if form != "table":
        output.show(done, form)


def cancel(target: Target, given: list[str], message: str, form: str) -> None:
    async def run() -> list[Json]:
        done = []
        async with target.connect() as kube:
            for obj in [await existing(kube, name) for name in dict.fromkeys(given)]:
                label = f"{obj['kind']} {obj['metadata']['name']}"
                if is_complete(obj):
                    display.say(f"{label} has already finished.")
                else:
                    annotations = {names.CANCEL_ANNOTATION: message}
                    await kube.merge(obj, {"metadata": {"annotations": annotations}})
                    display.say(f"Cancelled {label}")
                done.append(identity(obj) | {"cancelled": not is_complete(obj)})
        return done

    done = asyncio.run(run())
    if form != "table":
        output.show(done, form)
