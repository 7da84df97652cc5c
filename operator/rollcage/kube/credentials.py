"""Where the API server is and how to log in, by kubectl's rules."""

import os
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from rollcage.errors import RollcageError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    namespace: str
    # kubernetes-asyncio's Configuration, and its kubeconfig loader outside a pod.
    configuration: Any
    loader: Any = None

    @classmethod
    async def load(
        cls, kubeconfig: Path | None = None, context: str | None = None
    ) -> "Credentials":
        from kubernetes_asyncio import client, config  # half a second, so not at start-up

        configuration = client.Configuration()
        path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
        default = Path.home() / ".kube/config"
        try:
            if not path and not context and not default.exists() and _POD_NAMESPACE.exists():
                config.load_incluster_config(client_configuration=configuration)
                return cls(_POD_NAMESPACE.read_text().strip(), configuration)
            if not any(Path(part).is_file() for part in (path or str(default)).split(os.pathsep)):
                raise FileNotFoundError("there is no such file")
            loader = await config.load_kube_config(
                path or str(default), context, configuration, persist_config=False
            )
        except (config.ConfigException, OSError, TypeError, yaml.YAMLError) as error:
            problem = str(error).removeprefix("Invalid kube-config file. ")
            raise RollcageError(
                f"Cannot use the kubeconfig {path or default}: {problem}\n"
                "For the local cluster: export KUBECONFIG=$(rollcage local kubeconfig)"
            ) from error
        namespace = loader.current_context["context"].get("namespace", "default")
        return cls(namespace, configuration, loader)

    @property
    def in_pod(self) -> bool:
        return self.loader is None

    @property
    def url(self) -> str:
        return str(self.configuration.host).rstrip("/")

    @cached_property
    def request_options(self) -> dict[str, Any]:
        """What aiohttp needs to reach the API server."""
        settings = self.configuration
        name = settings.tls_server_name
        return {"ssl": self._tls(), "proxy": settings.proxy, "server_hostname": name}

    def _tls(self) -> ssl.SSLContext:
        settings = self.configuration
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        # Python 3.13 turned this on, and many clusters' own authorities do not pass it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        if not settings.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    async def headers(self) -> dict[str, str]:
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}

    async def refresh(self) -> None:
        """Runs a kubeconfig's credential plug-in again."""
        if self.loader:
            await self.loader.load_and_set(self.configuration)
