"""Decides whose request it is. A tenant is a namespace that has keys, and a client acts for it."""

import asyncio
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from rollcage.agent_client import tokens
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.settings import Settings
from rollcage.e2b_api import keys
from rollcage.e2b_api.refusals import Refusal, no_such_sandbox
from rollcage.e2b_api.sandbox import Sandbox, has_started
from rollcage.kube import kinds
from rollcage.kube.cache import Cache, key_of
from rollcage.sdk._internal.connection import Connection
from rollcage.sdk.sandbox.attempt import Attempt, verdict_as_loss
from rollcage.sdk.sandbox.sandbox import AsyncSandbox
from rollcage.views.fields import annotation, label

# Every replica labels its episodes with this, and so watches the others'.
CLIENT_ID = "e2b"
# The first part stands for the namespace, since a request for a port names only the sandbox.
SANDBOX_ID = re.compile(r"(e2b-[0-9a-f]{8})[0-9a-f]{24}")

# Takes a namespace, and the connection's `shared_id`.
Connect = Callable[[str, str], Connection]


def id_prefix(namespace: str) -> str:
    return f"e2b-{hashlib.sha256(namespace.encode()).hexdigest()[:8]}"


class Tenant:
    def __init__(self, namespace: str, connect: Connect) -> None:
        self.namespace, self.connect = namespace, connect
        self.connection = connect(namespace, CLIENT_ID)
        self.connection.episodes.listeners.append(self._on_episode)
        self._open: dict[str, Sandbox] = {}

    async def episodes(self) -> list[Json]:
        """Those that have not ended."""
        await self.connection.watch(everything=False)
        found = self.connection.episodes.all()
        return [each for each in found if _is_ours(each) and "outcome" not in each["status"]]

    async def sandbox(self, sandbox_id: str, ask: bool = True) -> Sandbox:
        """Raises SandboxLost unless it runs. With `ask`, a watch that is behind is no cause."""
        if known := self._open.get(sandbox_id):
            return known
        connection, key = self.connection, (self.namespace, sandbox_id)
        await connection.watch(everything=False)
        episode = connection.episodes.get(key)
        if ask and SANDBOX_ID.fullmatch(sandbox_id) and not (episode and has_started(episode)):
            if (found := await connection.get(kinds.EPISODE, sandbox_id)) and _is_ours(found):
                connection.episodes.put(found)
            episode = connection.episodes.get(key)
        if episode and _is_ours(episode) and "outcome" in episode["status"]:
            raise verdict_as_loss(episode)
        if not (episode and _is_ours(episode) and has_started(episode)):
            raise no_such_sandbox(sandbox_id)
        if sandbox_id not in self._open:
            self._open[sandbox_id] = Sandbox(AsyncSandbox(Attempt(connection, episode), None, []))
        return self._open[sandbox_id]

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        if old and (new is None or "outcome" in new["status"]):
            self._open.pop(key_of(old)[1], None)


def _is_ours(episode: Json) -> bool:
    has_note = annotation(episode, names.E2B_ANNOTATION) is not None
    return has_note and label(episode, names.CLIENT_LABEL) == CLIENT_ID


class Caller(NamedTuple):
    tenant: Tenant
    key_name: str
    key: keys.StoredKey

    async def token_for(self, subject: str) -> str:
        """For the requests that carry no API key. It stops working when that key is revoked."""
        proof = tokens.for_e2b(await self.tenant.connection.key(), self.key.sha256, subject)
        return f"{self.tenant.namespace}.{self.key_name}.{proof}"


class _Keys(NamedTuple):
    namespace: str
    secret_uid: str
    by_name: dict[str, keys.StoredKey]

    @classmethod
    def of(cls, secret: Json) -> "_Keys":
        return cls(key_of(secret)[0], secret["metadata"]["uid"], keys.stored_in(secret))


class Tenants:
    def __init__(self, connect: Connect) -> None:
        self.secrets = Cache(_Keys.of, prefix=lambda each: id_prefix(each.namespace))
        self.secrets.listeners.append(self._on_secret)
        self._connect = connect
        self._by_namespace: dict[str, Tenant] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def with_key(self, request: web.Request) -> Caller:
        given = request.headers.get("X-API-Key", "")
        namespace = keys.namespace_of(given)
        for name, key in self._keys_of(namespace).items():
            if tokens.opens(given, key.sha256):
                return Caller(self._tenant(namespace), name, key)
        raise Refusal(401, "The API key is unknown or revoked. `rollcage e2b env` makes one.")

    async def with_token(self, token: str, subject: str) -> Caller:
        namespace, name, *_ = *token.split("."), ""
        if key := self._keys_of(namespace).get(name):
            caller = Caller(self._tenant(namespace), name, key)
            if tokens.opens(token, tokens.digest(await caller.token_for(subject))):
                return caller
        raise Refusal(401, "The access token is not for this, or its API key is revoked.")

    async def sandbox_of(self, request: web.Request) -> Sandbox:
        """The one that a request to a sandbox names, and has the token of."""
        sandbox_id = request.headers.get("E2b-Sandbox-Id", "")
        caller = await self.with_token(request.headers.get("X-Access-Token", ""), sandbox_id)
        return await caller.tenant.sandbox(sandbox_id)

    async def public_sandbox(self, sandbox_id: str) -> Sandbox:
        found = SANDBOX_ID.fullmatch(sandbox_id)
        match self.secrets.where("prefix", found[1]) if found else []:
            case [only] if only.by_name:
                return await self._tenant(only.namespace).sandbox(sandbox_id, ask=False)
        raise no_such_sandbox(sandbox_id)

    async def aclose(self) -> None:
        connections = [each.connection for each in self._by_namespace.values()]
        await asyncio.gather(*(each.close() for each in connections), *self._closing)

    def _keys_of(self, namespace: str) -> dict[str, keys.StoredKey]:
        found = self.secrets.get((namespace, names.E2B_KEYS_SECRET))
        return found.by_name if found else {}

    def _tenant(self, namespace: str) -> Tenant:
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = Tenant(namespace, self._connect)
        return self._by_namespace[namespace]

    def _on_secret(self, old: _Keys | None, new: _Keys | None) -> None:
        """A later namespace of the same name has another token key."""
        is_gone = old and not (new and new.secret_uid == old.secret_uid)
        if old and is_gone and (tenant := self._by_namespace.pop(old.namespace, None)):
            self._closing.add(task := asyncio.create_task(tenant.connection.close()))
            task.add_done_callback(self._closing.discard)


TENANTS = web.AppKey("tenants", Tenants)
SETTINGS = web.AppKey("settings", Settings)
