"""What all of a client's sandboxes share: one watch, one pool of connections, and one lease."""

import asyncio
import base64
import contextlib
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from rollcage.agent_client import tokens
from rollcage.agent_client.access import (
    GATEWAY_VARIABLE,
    Access,
    NothingHasRun,
    read_access,
    read_key,
)
from rollcage.agent_client.agent import Agent, pod_url
from rollcage.agent_client.link import Link, Refused, new_session
from rollcage.api import names
from rollcage.api.agent import POLICY
from rollcage.api.base import Json
from rollcage.api.settings import Builder
from rollcage.clock import monotonic
from rollcage.concurrency import first_done, running
from rollcage.errors import AccessDenied, InvalidSpec, RollcageError, Unreachable
from rollcage.kube import kinds
from rollcage.kube.cache import Cache, Listener, key_of
from rollcage.kube.client import ApiError, Kube, Unavailable
from rollcage.kube.credentials import Credentials
from rollcage.kube.kinds import Kind
from rollcage.kube.lease import renewed
from rollcage.kube.mirror import Mirror
from rollcage.results.remote import RemoteStore
from rollcage.rules.pods.pod_template import merge
from rollcage.sdk._internal import vanished
from rollcage.sdk._internal.heartbeat import Heartbeat
from rollcage.sdk.errors import SandboxLost
from rollcage.views.fields import annotation, controller_of, label

logger = logging.getLogger(__name__)

T = TypeVar("T")
Route = Literal["auto", "direct", "gateway"]

ROUTE_VARIABLE = "ROLLCAGE_ROUTE"
_MIN_LEASE_SECONDS = 5
_CLOSING_SECONDS = 10
_WATCH_CHECK_SECONDS = 5
# How long a pod's IP has to answer before the gateway is tried too.
_HEAD_START_SECONDS = 1


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """The arguments of Client and AsyncClient, as they were given."""

    namespace: str | None = None
    _: KW_ONLY
    kubeconfig: str | Path | None = None
    context: str | None = None
    route: Route = "auto"
    gateway_url: str | None = None
    lease_seconds: int = 60
    patience_seconds: float = 180

    def __post_init__(self) -> None:
        if self._chosen_route not in ("auto", "direct", "gateway"):
            raise InvalidSpec(f"route: {self._chosen_route!r} is not auto, direct or gateway")
        if not isinstance(self.lease_seconds, int) or self.lease_seconds < _MIN_LEASE_SECONDS:
            raise InvalidSpec(f"lease_seconds: a whole number, {_MIN_LEASE_SECONDS} at least")

    @property
    def _chosen_route(self) -> str:
        if self.route != "auto":
            return self.route
        if self.gateway_url or os.environ.get(GATEWAY_VARIABLE):
            return "gateway"
        return os.environ.get(ROUTE_VARIABLE) or "auto"


class Connection:
    """A client's link to the API server and the gateway, and the objects that end with it."""

    def __init__(self, options: Options, credentials: Credentials, shared_id: str = "") -> None:
        """Those with the same `shared_id` watch each other's episodes."""
        self.options, self.id = options, shared_id or secrets.token_hex(8)
        self.kube, self.session = Kube(credentials), new_session()
        self.namespace = self.kube.namespace = options.namespace or credentials.namespace
        # NetworkPolicy lets pods of the same namespace reach sandboxes, and no others.
        is_neighbour = credentials.in_pod and credentials.namespace == self.namespace
        route = options._chosen_route
        self.is_direct = route == "direct" or (route == "auto" and is_neighbour)
        self._may_fall_back, self._has_fallen_back = route == "auto", False
        self._was_let_in = False
        self.episodes: Cache[Json] = Cache(dict, batch=_batch_uid)
        self.episodes.listeners.append(self._tell_subscribers)
        # What ends with this client, by UID.
        self.owned: dict[str, Json] = {}
        self.is_closed = False
        self._subscribers: dict[str, set[Listener[Json]]] = {}
        self._watch: tuple[bool, asyncio.Task[None]] | None = None
        self._mirror: Mirror | None = None
        self._heartbeat: Heartbeat | None = None
        self._key: bytes | None = None
        self._secrets: dict[object, str] = {}
        self._gateway: Link | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unfinished: set[asyncio.Task[None]] = set()
        self._setting_up = asyncio.Lock()

    async def close(self) -> None:
        """What cannot be cancelled now ends when the lease expires."""
        self.is_closed = True
        with contextlib.suppress(RollcageError, TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                left = list(self.owned.values())
                await asyncio.gather(*(self.give_up(obj, "its client was closed") for obj in left))
                if self._heartbeat:
                    self._heartbeat.stop()
                    await self.kube.delete(self._heartbeat.lease)
        if self._unfinished:
            await asyncio.wait(self._unfinished, timeout=_CLOSING_SECONDS)
        if self._heartbeat:
            self._heartbeat.stop()
        for episode in self.episodes.all():  # so that nothing waits for a change
            self.episodes.drop(episode)
        # First, or a cancelled request would leave its TLS connection closing after the loop has.
        await self.session.close()
        if self._watch:  # or it would report its closed connection as a failure
            self._watch[1].cancel()
        await self.kube.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the client. Its failure is for whoever awaits it."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    def finish_before_closing(self, work: Coroutine[Any, Any, None]) -> None:
        self._unfinished.add(task := self.spawn(work))
        task.add_done_callback(self._unfinished.discard)

    async def api(self, request: Callable[[], Awaitable[T]]) -> T:
        """Retries while the API server is away, and turns its refusals into the SDK's errors."""
        failing_since = None

        def is_out_of_patience() -> bool:
            """From the first failure, which may come only because the trainer blocked the loop."""
            nonlocal failing_since
            failing_since = failing_since or monotonic()
            return monotonic() - failing_since >= self.options.patience_seconds

        while True:
            try:
                answer = await request()
                self._was_let_in = True
                return answer
            except ApiError as error:
                # An API server also says 401 while the service that checks its tokens is away.
                if error.status != 401 or not self._was_let_in or is_out_of_patience():
                    raise _translated(error) from error
            except Unavailable as error:
                # A server that never answered is more likely a wrong address than an outage.
                if is_out_of_patience() or not self.kube.has_answered:
                    raise Unreachable(str(error)) from error
            await asyncio.sleep(1)

    async def get(self, kind: Kind, name: str) -> Json | None:
        return await self.api(lambda: self.kube.get(kind, self.namespace, name))

    async def create(
        self, kind: Kind, name: str, spec: Json, detached: bool, more: Json | None = None
    ) -> Json:
        await self.watch(everything=False)
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": {names.CLIENT_LABEL: self.id},
            "annotations": {} if detached else {names.LEASE_ANNOTATION: await self._lease()},
        }
        obj = await self._create_once(kind, merge(metadata, more), spec)
        if not detached:
            self.owned[obj["metadata"]["uid"]] = obj
        return obj

    async def adopt(self, obj: Json) -> None:
        await self.annotate(obj, names.LEASE_ANNOTATION, await self._lease())
        self.owned[obj["metadata"]["uid"]] = obj

    async def cancel(self, obj: Json, message: str) -> None:
        await self.annotate(obj, names.CANCEL_ANNOTATION, message[:512])
        self.owned.pop(obj["metadata"]["uid"], None)

    async def give_up(self, obj: Json, message: str) -> None:
        """Cancels it if it ends with this client: it is not detached, nor adopted by another."""
        if self.owned.pop(obj["metadata"]["uid"], None):
            current = await self.get(kinds.BY_NAME[obj["kind"]], key_of(obj)[1]) or obj
            if (annotation(current, names.LEASE_ANNOTATION) or "").startswith(self._lease_prefix):
                await self.cancel(obj, message)

    @property
    def _lease_prefix(self) -> str:
        return f"rollcage-client-{self.id}"

    async def annotate(self, obj: Json, name: str, value: str) -> None:
        await self.patch(obj, {"metadata": {"annotations": {name: value}}})

    async def patch(self, obj: Json, patch: Json) -> None:
        """Does nothing to an object that is gone."""
        await self.api(lambda: self.kube.merge_if_there(obj, patch))

    async def follow(self, obj: Json) -> None:
        """Makes sure that the watch covers this episode, or this batch's."""
        await self.watch(everything=label(obj, names.CLIENT_LABEL) != self.id)

    async def watch(self, everything: bool) -> None:
        """Watches this client's episodes, or with `everything` all the namespace's from now on."""
        async with self._setting_up:
            if self._watch and (self._watch[0] or not everything):
                return
            query = {} if everything else {"labelSelector": f"{names.CLIENT_LABEL}={self.id}"}
            mirror = Mirror(self.kube, self.episodes, kinds.EPISODE, self.namespace, query)
            await self.api(mirror.fill)
            if self._watch:
                self._watch[1].cancel()
            self._mirror = mirror
            self._watch = everything, self.spawn(mirror.follow())

    async def catch_up(self, batch: str) -> None:
        """Reads a batch's episodes, in case the watch is behind."""
        query = {"labelSelector": f"{names.BATCH_LABEL}={batch}"}
        listed = await self.api(lambda: self.kube.list(kinds.EPISODE, self.namespace, **query))
        for episode in listed:
            self.episodes.put(episode)

    def subscribe(self, uid: str, listener: Listener[Json]) -> Callable[[], None]:
        """Listens to an episode, or to all of a batch's. Returns a function that unsubscribes."""
        (listeners := self._subscribers.setdefault(uid, set())).add(listener)

        def stop() -> None:
            listeners.discard(listener)
            if not listeners and self._subscribers.get(uid) is listeners:
                del self._subscribers[uid]

        return stop

    async def episode_when(self, episode: Json, holds: Callable[[Json], bool]) -> Json:
        """Waits until the episode meets `holds` or has a verdict, and returns it.

        Every verdict that the SDK gives comes from here, or from a state that has one already.
        """
        latest, done = episode, asyncio.Event()
        has_vanished = False

        def on_change(_: Json | None, new: Json | None) -> None:
            nonlocal latest, has_vanished
            if not done.is_set():
                latest, has_vanished = new or latest, new is None
                if has_vanished or "outcome" in latest["status"] or holds(latest):
                    done.set()

        unsubscribe = self.subscribe(episode["metadata"]["uid"], on_change)
        try:
            on_change(None, self.current(episode))
            await self.wait_for(done)
        finally:
            unsubscribe()
        if "outcome" in latest["status"] or not has_vanished:
            return latest
        if self.is_closed:  # which empties the cache
            raise SandboxLost(None, "ClientClosed", "its client was closed")
        return await vanished.as_it_ended(await self.store_if_any(), latest)

    async def wait_for(self, news: asyncio.Event) -> None:
        """Waits for an event that the watch sets. It fails if the watch stays broken."""
        while not news.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WATCH_CHECK_SECONDS):
                    await news.wait()
            since, error = (self._mirror and self._mirror.trouble) or (monotonic(), None)
            if not news.is_set() and monotonic() - since > self.options.patience_seconds:
                raise Unreachable(f"The episodes cannot be watched: {error}")

    def current(self, episode: Json) -> Json | None:
        found = self.episodes.get(key_of(episode))
        return found if found and found["metadata"]["uid"] == episode["metadata"]["uid"] else None

    async def agent(self, attempt: Json, on_outage: Callable[[float], None] | None = None) -> Agent:
        token = tokens.for_pod(await self.key(), attempt["nonce"])

        async def by_gateway() -> Agent:
            route = f"v1/sandboxes/{self.namespace}/{attempt['pod']}/v1"
            return Agent(replace(await self.gateway(), on_outage=on_outage).below(route, token))

        if not self.is_direct:
            return await by_gateway()
        url, patience = pod_url(attempt["address"]), self.options.patience_seconds
        direct = Agent(Link(self.session, url, patience=patience).below("v1", token))
        return await self._first_to_answer(direct, by_gateway) if self._may_fall_back else direct

    async def _first_to_answer(
        self, direct: Agent, by_gateway: Callable[[], Awaitable[Agent]]
    ) -> Agent:
        """NetworkPolicy silently drops some neighbours' packets, such as a host-network pod's.

        That depends on the sandbox's node, so each sandbox is tried.
        """

        async def fall_back() -> Agent:
            await asyncio.sleep(0 if self._has_fallen_back else _HEAD_START_SECONDS)
            return await _once_it_answers(await by_gateway())

        with running(_once_it_answers(direct), fall_back()) as tries:
            first = await first_done(tries)
            tries_left = (each for each in tries if each is not first)
            agent: Agent = await (next(tries_left) if first.exception() else first)
        if agent is not direct and not self._has_fallen_back:
            logger.info("%s does not answer, so the gateway is used", direct.link.base)
        self._has_fallen_back = agent is not direct
        return agent

    async def key(self) -> bytes:
        if self._key is None:
            async with self._setting_up:
                self._key = self._key or await self.api(lambda: read_key(self.kube))
        return self._key

    async def gateway(self) -> Link:
        if self._gateway is None:
            async with self._setting_up:
                self._gateway = self._gateway or await self._find_gateway()
        return self._gateway

    async def store(self, patience: float | None = None) -> RemoteStore:
        gateway = replace(await self.gateway(), patience=patience or self.options.patience_seconds)
        return RemoteStore(gateway, self.namespace, tokens.for_writing_results(await self.key()))

    async def store_if_any(self) -> RemoteStore | None:
        with contextlib.suppress(NothingHasRun):
            return await self.store()
        return None

    async def builder(self) -> Builder | None:
        """How images are built here, if they are."""
        found = (await self.access()).builder
        return Builder.model_validate_json(found, extra="ignore") if found else None

    async def access(self) -> Access:
        """Even where nothing has run yet: the operator writes it once it sees a Lease."""
        await self._lease()
        give_up_at = monotonic() + self.options.patience_seconds
        while True:
            with contextlib.suppress(NothingHasRun):
                return await self.api(lambda: read_access(self.kube))
            if monotonic() > give_up_at:
                raise Unreachable(f"No operator serves {self.namespace}. Try `rollcage doctor`.")
            await asyncio.sleep(0.2)

    async def secret_with(self, values: Mapping[str, str]) -> str:
        """The name of a Secret for sandboxes that has these, and goes with this client's Lease."""
        key = await self._lease(), *sorted(values.items())
        async with self._setting_up:
            if key not in self._secrets and self._heartbeat:
                lease = self._heartbeat.lease
                owner = {"apiVersion": kinds.LEASE.api_version, "kind": kinds.LEASE.name}
                metadata = {
                    "generateName": "rollcage-variables-",
                    "namespace": self.namespace,
                    "labels": {names.SANDBOX_SECRET_LABEL: "true"},
                    "ownerReferences": [owner | {k: lease["metadata"][k] for k in ("name", "uid")}],
                }
                data = {k: base64.b64encode(os.fsencode(v)).decode() for k, v in values.items()}
                secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
                self._secrets[key] = key_of(await self.api(lambda: self.kube.create(secret)))[1]
        return self._secrets[key]

    async def _find_gateway(self) -> Link:
        access, options = await self.api(lambda: read_access(self.kube)), self.options
        return access.gateway(
            self.kube, self.session, options.patience_seconds, options.gateway_url
        )

    async def _lease(self) -> str:
        async with self._setting_up:
            if not (self._heartbeat and self._heartbeat.is_alive):
                name = f"{self._lease_prefix}-{secrets.token_hex(2)}"
                labels = {names.ROLE_LABEL: names.CLIENT_ROLE}
                metadata = {"name": name, "namespace": self.namespace, "labels": labels}
                spec = renewed(f"{socket.gethostname()}:{os.getpid()}", self.options.lease_seconds)
                lease = await self._create_once(kinds.LEASE, metadata, spec)
                self._heartbeat = Heartbeat(self.kube.credentials, lease)
            return key_of(self._heartbeat.lease)[1]

    async def _create_once(self, kind: Kind, metadata: Json, spec: Json) -> Json:
        identity = {"apiVersion": kind.api_version, "kind": kind.name}
        tries = 0

        async def create() -> Json:
            nonlocal tries
            tries += 1
            if tries > 1:  # the answer to an earlier try was lost
                found = await self.kube.get(kind, self.namespace, metadata["name"])
                if found and found["metadata"].get("labels") == metadata["labels"]:
                    return found
            return await self.kube.create(identity | {"metadata": metadata, "spec": spec})

        return await self.api(create)

    def _tell_subscribers(self, old: Json | None, new: Json | None) -> None:
        if old and new and old["metadata"]["uid"] != new["metadata"]["uid"]:
            self._tell_subscribers(old, None)
            old = None
        episode = new or old or {}
        if new is None or "outcome" in new["status"]:
            self.owned.pop(episode["metadata"]["uid"], None)
        for uid in (episode["metadata"]["uid"], _batch_uid(episode)):
            for listener in list(self._subscribers.get(uid, ())):
                listener(old, new)


async def _once_it_answers(agent: Agent) -> Agent:
    with contextlib.suppress(Refused):
        await agent.report(POLICY)
    return agent


def _batch_uid(episode: Json) -> str:
    return str(controller_of(episode, kinds.BATCH.name).get("uid", ""))


def _translated(error: ApiError) -> RollcageError:
    if error.status in (401, 403):
        return AccessDenied(f"{error}. The SDK needs the chart's trainer role.")
    if error.status == 404 and not error.reason:
        return RollcageError("Rollcage is not installed in this cluster.")
    return InvalidSpec(str(error))
