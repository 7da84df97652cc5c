"""What the operator and the uninstall job share as processes: settings, limits and the lease."""

import logging
import os
import socket
import sys

from pydantic import ValidationError
from pythonjsonlogger.json import JsonFormatter

from rollcage.api.base import explain
from rollcage.api.settings import SETTINGS_VARIABLE, Settings
from rollcage.errors import RollcageError
from rollcage.kube.client import Kube
from rollcage.kube.lease import Lease


def read_settings() -> Settings:
    if SETTINGS_VARIABLE not in os.environ:
        raise RollcageError(f"{SETTINGS_VARIABLE} is not set. The Helm chart runs this command.")
    try:
        return Settings.model_validate_json(os.environ[SETTINGS_VARIABLE])
    except ValidationError as error:
        raise RollcageError(f"The chart's values are not valid:\n{explain(error)}") from error


def allow_deepest_objects() -> None:
    """The API server stores JSON of up to 10,000 levels. One such must not fail a list."""
    sys.setrecursionlimit(25_000)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter([*names, "message"], rename_fields=names, timestamp=True))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    if level != "debug":  # kopf reports each event that it hands over
        logging.getLogger("kopf").setLevel(logging.WARNING)


def lease_for(kube: Kube, settings: Settings) -> Lease:
    # The pod's name: a container that restarts knows that the holder is dead, and need not wait.
    return Lease(kube, settings.namespace, settings.lease_name, socket.gethostname())
