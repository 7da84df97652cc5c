"""From the sandbox configuration of an Inspect task to a sandbox's spec."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from inspect_ai.util import ComposeConfig, is_compose_yaml, is_dockerfile
from pydantic import BaseModel, ConfigDict, ValidationError

from rollcage import InvalidSpec
from rollcage.api.base import Json, explain
from rollcage.integrations.driven import BUDGET_SECONDS
from rollcage.integrations.turns import driven_spec

# What Inspect gives a task that configures nothing.
DEFAULT_IMAGE = "python:3.12-bookworm"
_BUILD_IT = "Rollcage builds no images. Build and push it, and name it in rollcage.yaml."
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?-)([^}]*))?\}|\{)")
_ONLY_WAITS = re.compile(r"((/bin/)?(ba)?sh -c )?(tail -[fF] /dev/null|sleep (infinity|inf))")
_IGNORED_KEYS = {"init", "stop_grace_period", "pull_policy", "x-default", "x-local"}


class RollcageConfig(BaseModel):
    """These settings, and any of the fields that `client.sandbox` takes."""

    model_config = ConfigDict(extra="allow", frozen=True)

    namespace: str | None = None
    context: str | None = None
    # Who runs a command, or owns a file, when Inspect names nobody. The image's user if omitted.
    user: str | int | None = None

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def spec(self) -> Json:
        """The keywords for `client.sandbox`, validated."""
        spec = driven_spec(self.model_extra or {}, BUDGET_SECONDS)
        if spec.get("reward"):
            raise InvalidSpec("reward: under Inspect, the task's scorer gives the score")
        return spec


def read_config(config: object, metadata: Mapping[str, Any]) -> RollcageConfig:
    try:
        read = RollcageConfig.model_validate(_fields(config, metadata))
        read.spec()
    except (ValueError, OSError, yaml.YAMLError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise InvalidSpec(f"{config if isinstance(config, str) else 'sandbox'}: {cause}") from None
    return read


def _fields(config: object, metadata: Mapping[str, Any]) -> object:
    if isinstance(config, RollcageConfig):
        return config
    if isinstance(config, ComposeConfig):
        return _from_compose(config.model_dump(by_alias=True, exclude_none=True), metadata)
    if not isinstance(config, str | None):
        raise InvalidSpec(f"a {type(config).__name__} is for another kind of sandbox")
    if is_dockerfile(config):
        raise InvalidSpec(_BUILD_IT)
    if not config or not config.endswith((".yaml", ".yml")):
        return {"image": config or DEFAULT_IMAGE}
    fields = yaml.safe_load(Path(config).read_bytes())
    if not isinstance(fields, dict):
        raise InvalidSpec("give the sandbox's fields, such as `image: python:3.12`")
    is_compose = is_compose_yaml(config) or "services" in fields
    return _from_compose(fields, metadata) if is_compose else fields


def _from_compose(compose: Json, metadata: Mapping[str, Any]) -> Json:
    services = compose.get("services")
    if not isinstance(services, dict) or len(services) != 1:
        raise InvalidSpec("services: give exactly one, since sandboxes cannot reach each other")
    variables = os.environ | {
        f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": str(value)
        for name, value in metadata.items()
    }
    service = _expanded(next(iter(services.values())), variables)
    if not isinstance(service, dict):
        raise InvalidSpec("services: give the service's fields, such as its image")
    if service.pop("build", None) and "image" not in service:
        raise InvalidSpec(f"build: {_BUILD_IT}")
    fields = {
        "image": service.pop("image", None),
        "user": service.pop("user", None),
        "env": _environment(service.pop("environment", None) or {}, variables),
        "resources": _resources(service),
        "entrypoint": _runs_entrypoint(service),
    }
    if (mode := service.pop("network_mode", "bridge")) == "bridge":
        fields["network"] = {"egress": [{"internet": True}]}
    elif mode != "none":
        raise InvalidSpec(f"network_mode: {mode} is not none or bridge")
    if folder := service.pop("working_dir", None):
        container = {"name": "sandbox", "workingDir": folder}
        fields["pod_template"] = {"spec": {"containers": [container]}}
    own: Json = service.pop("x-rollcage", None) or {}
    left = service.keys() - _IGNORED_KEYS
    if lacking := sorted(name for name in left if not name.startswith("x-")):
        raise InvalidSpec(f"{', '.join(lacking)}: a Rollcage sandbox has no such setting")
    return {name: value for name, value in fields.items() if value} | own


def _runs_entrypoint(service: Json) -> bool:
    """A command that only keeps the container alive is not needed, and neither is a terminal."""
    is_held_open = any([service.pop("tty", None), service.pop("stdin_open", None)])
    parts = [service.pop(name, None) or [] for name in ("entrypoint", "command")]
    line = " ".join(w for part in parts for w in (shlex.split(part) if type(part) is str else part))
    if line and not _ONLY_WAITS.fullmatch(line):
        raise InvalidSpec(f"command: put {line!r} in the image's CMD, or in x-rollcage.setup")
    return not line and not is_held_open


def _resources(service: Json) -> Json:
    limits = (service.get("deploy") or {}).get("resources", {}).get("limits", {})
    if service.get("deploy") == {"resources": {"limits": limits}}:
        del service["deploy"]
    cpu = service.pop("cpus", limits.get("cpus"))
    memory = service.pop("mem_limit", limits.get("memory"))
    if size := re.fullmatch(r"([\d.]+)\s*([kmg])i?b?", str(memory).lower()):
        memory = f"{size[1]}{size[2].upper()}i"
    return {name: value for name, value in (("cpu", cpu), ("memory", memory)) if value}


def _environment(given: Json | list[str], variables: Mapping[str, str]) -> dict[str, str]:
    if isinstance(given, list):
        pairs = (entry.partition("=") for entry in given)
        given = {name: value if equals else None for name, equals, value in pairs}
    values = {name: variables.get(name) if own is None else own for name, own in given.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def _expanded(value: Any, variables: Mapping[str, str]) -> Any:
    def replacement(found: re.Match[str]) -> str:
        dollar, bare, braced, operator, default = found.groups()
        if dollar:
            return "$"
        if not (bare or braced):
            raise InvalidSpec(f"{value}: only $NAME, ${{NAME}} and ${{NAME:-default}} are read")
        own = variables.get(bare or braced)
        if own is None and not operator:
            raise InvalidSpec(f"the variable {bare or braced} is not set")
        return str(default if own is None or (operator == ":-" and not own) else own)

    if isinstance(value, dict):
        return {name: _expanded(each, variables) for name, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, variables) for each in value]
    return _VARIABLE.sub(replacement, value) if isinstance(value, str) else value
