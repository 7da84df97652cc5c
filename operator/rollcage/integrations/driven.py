"""What the adapters share whose framework both drives the sandbox and grades the work."""

import asyncio
import contextlib
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rollcage import AsyncClient, AsyncSandbox, InvalidSpec, RollcageError, SandboxLost

# As a shell reports a command that could not be run, and one that was killed.
REFUSED, KILLED = 126, 137
# These frameworks keep time themselves, and the client's lease covers one that dies.
_BUDGET_SECONDS = 24 * 3600
_TASK_ID_CHARACTERS = 256
_NOT_OURS = {"command", "reward", "max_restarts", "maxRestarts"}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    namespace: str | None = Field(default=None, description="The kubeconfig's, if omitted.")
    kubeconfig: str | None = Field(default=None, description="A path. $KUBECONFIG, if omitted.")
    context: str | None = Field(default=None, description="The current one, if omitted.")
    sandbox: dict[str, Any] = Field(
        default={}, description="Keyword arguments for `client.sandbox`, such as `network`."
    )

    @field_validator("sandbox")
    @classmethod
    def _can_be_driven(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return drivable(fields)

    @property
    def cluster(self) -> "Cluster":
        return self.namespace, self.kubeconfig, self.context

    def spec(self, task_id: str | None = None, **asked: Any) -> dict[str, Any]:
        """What the framework asks for, laid over `sandbox`. None leaves a field alone."""
        defaults = {"budget_seconds": _BUDGET_SECONDS}
        if task_id:
            asked["task_id"] = task_id[:_TASK_ID_CHARACTERS]
        return laid_over(defaults | self.sandbox, asked)


Cluster = tuple[str | None, str | None, str | None]
_clients: dict[tuple[asyncio.AbstractEventLoop, Cluster], tuple[AsyncClient, set[object]]] = {}


class SharedClient:
    """These frameworks make an adapter for each sandbox. One watch and one lease serve them all."""

    def __init__(self, settings: Settings) -> None:
        self._cluster = settings.cluster

    def get(self) -> AsyncClient:
        key = asyncio.get_running_loop(), self._cluster
        if key not in _clients:
            namespace, kubeconfig, context = self._cluster
            _clients[key] = AsyncClient(namespace, kubeconfig=kubeconfig, context=context), set()
        client, users = _clients[key]
        users.add(self)
        return client

    async def release(self) -> None:
        """The last to let go closes the client."""
        if (key := (asyncio.get_running_loop(), self._cluster)) in _clients:
            client, users = _clients[key]
            users.discard(self)
            if not users:
                del _clients[key]
                await client.close()


def drivable(fields: dict[str, Any]) -> dict[str, Any]:
    if refused := sorted(fields.keys() & _NOT_OURS):
        raise InvalidSpec(
            f"{', '.join(refused)} cannot be set: the framework runs, grades and retries the agent"
        )
    return fields


def laid_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for name, value in over.items():
        if isinstance(value, dict):
            merged[name] = laid_over(merged.get(name) or {}, value)
        elif value is not None:
            merged[name] = value
    return merged


def penalty(error: Exception) -> float | None:
    """The reward, if the policy's own doing ended the sandbox. That must not be masked."""
    result = error.result if isinstance(error, SandboxLost) else None
    return result.reward if result and result.trainable else None


def text(output: bytes) -> str:
    return output.decode(errors="replace")


async def end(box: AsyncSandbox) -> None:
    """As Completed, not Cancelled. If the cluster is away, the lease or the budget ends it."""
    with contextlib.suppress(RollcageError):
        await box.finish()
