"""How the SDK's objects are opened and closed."""

from collections.abc import Coroutine, Generator
from typing import Any, Generic, Self, TypeVar


class Closing:
    """Leaving an `async with` block closes it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        raise NotImplementedError


C = TypeVar("C", bound=Closing)


class Opening(Generic[C]):
    """Something to `await`, or to enter with `async with`, which also closes it."""

    def __init__(self, opening: Coroutine[Any, Any, C]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, C]:
        return self._opening.__await__()

    async def __aenter__(self) -> C:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()
