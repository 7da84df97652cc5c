"""Acts on a module once it is imported, so that no Python loads a test runner for nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def after(name: str, action: "Callable[[Any], None]") -> None:
    sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: "Callable[[Any], None]") -> None:
        self._name, self._action, self._is_done = name, action, False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self._name or self._is_done:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._loaded)  # type: ignore[assignment]
        return spec

    def _loaded(self, module: "Any") -> None:
        self._is_done = True
        self._action(module)


class _Loader:
    def __init__(self, real: "Any", then: "Callable[[Any], None]") -> None:
        self._real, self._then = real, then

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._real, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        self._then(module)
