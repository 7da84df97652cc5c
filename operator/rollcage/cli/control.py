"""`rollcage exec` and `rollcage cancel`."""

import asyncio
import sys

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.cli import display, output
from rollcage.cli.results import Choice
from rollcage.cli.target import Target, find, identity, not_found
from rollcage.results.follow import is_complete
from rollcage.results.rows import rows_of
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.commands import ExecOptions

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
        if (found := await find(kube, choice.name)) is None:
            raise not_found(choice.name, kube.namespace)
        return str(choice.among(await rows_of(kube, found))["episode"])


def cancel(target: Target, given: list[str], message: str, form: str) -> None:
    async def run() -> list[Json]:
        done = []
        async with target.connect() as kube:
            found = {name: await find(kube, name) for name in given}
            if missing := next((name for name, obj in found.items() if obj is None), None):
                raise not_found(missing, kube.namespace)
            for obj in filter(None, found.values()):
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
