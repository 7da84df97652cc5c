"""Make, list and revoke the keys for E2B's API.

`env` makes a key, and prints the variables that an E2B client needs: eval "$(rollcage e2b env)".
"""

import secrets
import shlex
from typing import Annotated, Literal

import typer

from rollcage.agent_client import tokens
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.cli.display import say
from rollcage.cli.target import Cluster
from rollcage.clock import utc_now
from rollcage.e2b_api import keys
from rollcage.errors import AccessDenied, RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube
from rollcage.sdk._internal.connection import Connection, Options
from rollcage.sdk._internal.specs import validating
from rollcage.text import printable

_PATIENCE_SECONDS = 30


async def main(
    cluster: Cluster,
    action: Literal["env", "keys", "revoke"],
    name: Annotated[
        str | None, typer.Argument(help="The key's name. `env` makes one up if omitted.")
    ] = None,
    run: Annotated[str, typer.Option(help="The run that a new key's sandboxes belong to.")] = "e2b",
) -> None:
    if name is not None and not keys.NAME.fullmatch(name):
        raise typer.BadParameter("a key's name has up to 63 letters, digits, - and _.")
    if name is not None and action == "keys":
        raise typer.BadParameter("`keys` takes no name.")
    async with cluster.connect() as kube:
        try:
            if action == "env":
                await _make(kube, name or f"key-{secrets.token_hex(4)}", run)
            elif action == "revoke":
                await _revoke(kube, name)
            else:
                for each, key in sorted(keys.stored_in(await _secret(kube) or {}).items()):
                    print(f"{each}\t{key.created_at:%Y-%m-%d %H:%M}\t{printable(key.run)}")
        except ApiError as error:
            if error.status != 403:
                raise
            needed = f"the right to write the Secret {names.E2B_KEYS_SECRET}"
            raise AccessDenied(f"{error}. This needs {needed}.") from error


async def _make(kube: Kube, name: str, run: str) -> None:
    key = keys.new_key(kube.namespace)
    with validating():
        data = {name: keys.StoredKey.of(key, run, utc_now()).encoded()}
    url = await _url(kube)
    while not await _add(kube, name, data):
        pass  # another key was made at the same moment
    say(f"Made the key {name} for the namespace {kube.namespace}. It is shown only now.")
    for variable, value in ("E2B_API_KEY", key), ("E2B_API_URL", url), ("E2B_SANDBOX_URL", url):
        print(f"export {variable}={shlex.quote(value)}")


async def _add(kube: Kube, name: str, data: Json) -> bool:
    secret = await _secret(kube)
    if secret and name in secret.get("data", {}):
        raise RollcageError(f"There is a key {name} already. Revoke it, or choose another name.")
    try:
        if secret:
            await kube.replace(secret | {"data": secret.get("data", {}) | data})
        else:
            metadata = {"name": names.E2B_KEYS_SECRET, "namespace": kube.namespace}
            identity = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            await kube.create(identity | {"data": data})
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


async def _revoke(kube: Kube, name: str | None) -> None:
    secret = await _secret(kube)
    if not secret or name not in secret.get("data", {}):
        problem = f"There is no key {name} in {kube.namespace}" if name else "Name the key"
        raise RollcageError(f"{problem}. `rollcage e2b keys` lists them.")
    await kube.merge(secret, {"data": {name: None}})
    say(f"Revoked {name}. Its sandboxes run on until their time-outs.")


async def _secret(kube: Kube) -> Json | None:
    return await kube.get(kinds.SECRET, kube.namespace, names.E2B_KEYS_SECRET)


async def _url(kube: Kube) -> str:
    options = Options(kube.namespace, patience_seconds=_PATIENCE_SECONDS)
    connection = Connection(options, kube.credentials)
    try:
        await connection.access()
        token = tokens.for_writing_results(await connection.key())
        gateway = (await connection.gateway()).below(f"v1/e2b/{kube.namespace}", token)
        url = (await gateway.fetch("GET", "url")).decode()
    finally:
        await connection.close()
    if not url:
        raise RollcageError("E2B's API is off. An administrator sets the chart's e2b.url.")
    return url
