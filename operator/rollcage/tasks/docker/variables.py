"""Compose's ${VARIABLES}. A spec is widely read, so an API key among them must go by a Secret."""

import os
import re
from collections.abc import Mapping
from typing import Any

from rollcage.api.base import Json

# Where a task that is only data finds them. An adapter makes a Secret of its own instead.
SECRET = "task-variables"

_SENSITIVE = re.compile(r"KEY|SECRET|TOKEN(?!S)|PASSWORD|CREDENTIAL|AUTH", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_START = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:?[-+?])|\{)")
# With no space or colon, at which a command or a volume would be split.
_MARK = re.compile("\0([0-9]+)/([^\0]+)\0")


def is_sensitive(name: str) -> bool:
    return bool(_SENSITIVE.search(name))


def is_secret(name: str, value: str) -> bool:
    return bool((value and is_sensitive(name)) or _URL_WITH_PASSWORD.search(value))


class Variables:
    """`own` come before this machine's. `secrets` gets each value that must be in the Secret."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        self.secrets: dict[str, str] = {}
        self.own = dict(own or {})
        self._hidden: list[tuple[str, str]] = []

    def hide(self, name: str, value: str) -> str:
        """What stands for the value until it reaches a container's variable, if it is a secret."""
        if not is_secret(name, value) or _MARK.search(value):
            return value
        self._hidden.append((name, value))
        return f"\0{len(self._hidden) - 1}/{name}\0"

    def missing(self, name: str) -> str:
        """For one that a task cannot do without. A secret may be in the Secret, and not here."""
        if not is_sensitive(name):
            raise ValueError(f"the variable {name} is not set")
        return self.hide(name, "unknown")

    def reveal(self, text: str) -> str:
        return _MARK.sub(lambda found: self._hidden[int(found[1])][1], text)

    def get(self, name: str, defaults: Mapping[str, str] | None = None) -> str | None:
        if name in self.own:
            return self.own[name]
        if name in os.environ:
            return self.hide(name, os.environ[name])
        return (defaults or {}).get(name)

    def fill(self, value: Any, defaults: Mapping[str, str] | None = None) -> Any:
        """As Compose does it, in all the texts of a document."""
        if isinstance(value, dict):
            return {name: self.fill(each, defaults) for name, each in value.items()}
        if isinstance(value, list):
            return [self.fill(each, defaults) for each in value]
        return self._fill_text(value, defaults) if isinstance(value, str) else value

    def _fill_text(self, text: str, defaults: Mapping[str, str] | None) -> str:
        done = ""
        while found := _START.search(text):
            dollar, bare, braced, operator = found.groups()
            done, text = done + text[: found.start()], text[found.end() :]
            if not (dollar or bare or braced):
                raise ValueError(f"${{{text[:20]} is not a variable. For a plain $, write $$")
            value = dollar or self.get(bare or braced, defaults)
            if operator and operator != "}":
                other, text = _up_to_brace(text)
                is_set = bool(value) if operator[0] == ":" else value is not None
                if operator[-1] == "?" and not is_set:
                    raise ValueError(f"the variable {braced} is not set. {other}".strip())
                if is_set == (operator[-1] == "+"):
                    value = self._fill_text(other, defaults)
            done += value or ""
        return done + text

    def split(self, owner: str, environment: Mapping[str, str]) -> Json:
        """As a container's `env` and `secretEnv`."""
        plain, secret = {}, {}
        for name, value in environment.items():
            if not _MARK.search(value):
                plain[name] = value
                continue
            whole = _MARK.fullmatch(value)
            key = whole[2] if whole else re.sub(r"[^-\w.]", "_", f"{owner}.{name}")
            self.secrets[key] = self.reveal(value)
            secret[name] = {"name": SECRET, "key": key}
        return {"env": plain, "secretEnv": secret}


def refuse_secrets(value: Any, path: str) -> None:
    if isinstance(value, str) and (found := _MARK.search(value)):
        raise ValueError(
            f"{path}: ${found[2]} would be stored where others can read it. "
            "Only `environment` can hold a secret"
        )
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            refuse_secrets(each, f"{path}.{name}")


def _up_to_brace(text: str) -> tuple[str, str]:
    depth = 1
    for found in re.finditer(r"\$\$|\$\{|\}", text):
        depth += {"${": 1, "}": -1}.get(found[0], 0)
        if depth == 0:
            return text[: found.start()], text[found.end() :]
    raise ValueError(f"a ${{ before {text[:20]!r} has no }}")
