"""A namespace's two Secrets: the key that opens its sandboxes, and the way to its results."""

import base64
import os
from dataclasses import asdict, dataclass, fields
from typing import Self

import aiohttp
from yarl import URL

from rollcage.agent_client import tokens
from rollcage.agent_client.link import Link
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.settings import Builder, Settings
from rollcage.errors import AccessDenied, RollcageError
from rollcage.kube import kinds
from rollcage.kube.client import ApiError, Kube

GATEWAY_VARIABLE = "ROLLCAGE_GATEWAY_URL"


@dataclass(frozen=True)
class Access:
    gateway_namespace: str
    gateway_name: str
    read_token: str
    write_token_hash: str
    # A Builder, as JSON. Empty if the chart has no builds.repository.
    builder: str = ""

    @classmethod
    def derive(cls, key: bytes, settings: Settings) -> Self:
        builder = Builder(image=settings.images.tools, **dict(settings.builds))
        return cls(
            settings.namespace,
            settings.gateway_name,
            tokens.for_reading_results(key),
            tokens.digest(tokens.for_writing_results(key)),
            builder.model_dump_json(exclude_none=True) if builder.repository else "",
        )

    @classmethod
    def of(cls, secret: Json) -> Self:
        data = secret.get("data", {})
        return cls(*(base64.b64decode(data.get(f.name, "")).decode() for f in fields(cls)))

    def secret_data(self) -> Json:
        return {key: base64.b64encode(text.encode()).decode() for key, text in asdict(self).items()}

    @property
    def gateway_in_cluster(self) -> URL:
        host = f"{self.gateway_name}.{self.gateway_namespace}.svc"
        return URL.build(scheme="http", host=host, port=names.GATEWAY_PORT)

    def gateway(
        self, kube: Kube, session: aiohttp.ClientSession, patience: float, url: str | None = None
    ) -> Link:
        """At the URL given, or by its Service from a pod, or else through the API server."""
        if url := url or os.environ.get(GATEWAY_VARIABLE):
            return Link(session, URL(url), patience=patience)
        if kube.credentials.in_pod:
            return Link(session, self.gateway_in_cluster, patience=patience)
        service = kinds.SERVICE.path(self.gateway_namespace, self.gateway_name)
        proxy = URL(f"{kube.credentials.url}{service}:http/proxy")
        if_denied = (
            "An administrator can add you to the chart's gateway.users, or run: "
            f"kubectl -n {self.gateway_namespace} create rolebinding gateway-NAME "
            f"--role {self.gateway_name}-user --user USER"
        )
        return Link(
            session, proxy, credentials=kube.credentials, if_denied=if_denied, patience=patience
        )


async def read_access(kube: Kube) -> Access:
    return Access.of(await _read(kube, names.ACCESS_SECRET, "viewer"))


async def read_key(kube: Kube) -> bytes:
    return base64.b64decode((await _read(kube, names.TOKEN_KEY_SECRET, "trainer"))["data"]["key"])


class NothingHasRun(RollcageError):
    """The operator makes both Secrets when it first has work in a namespace."""


async def _read(kube: Kube, name: str, role: str) -> Json:
    try:
        secret = await kube.get(kinds.SECRET, kube.namespace, name)
    except ApiError as error:
        raise AccessDenied(f"{error}. This needs the chart's {role} role.") from error
    if secret is None:
        raise NothingHasRun(f"Rollcage has run nothing in the namespace {kube.namespace} yet.")
    return secret
