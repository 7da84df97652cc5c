"""Puts hub models where verifier pods find them, since the cluster has no route out."""

from collections.abc import Sequence
from importlib.util import find_spec

from rollcage.errors import RollcageError
from rollcage.local import layout
from rollcage.local.shell import Say

_NEEDED_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def check_can_download(models: Sequence[str]) -> None:
    if models and not find_spec("huggingface_hub"):
        raise RollcageError(
            "Downloading a model needs Rollcage's `demo` extra, or `pip install huggingface-hub`."
        )


def download_models(models: Sequence[str], say: Say) -> None:
    check_can_download(models)
    for name in models:
        from huggingface_hub import snapshot_download

        say(f"Fetching {name} into {layout.MODELS}")
        try:
            snapshot_download(name, cache_dir=layout.MODELS / "hub", allow_patterns=_NEEDED_FILES)
        except (OSError, ValueError) as error:
            raise RollcageError(f"Cannot download the model {name}: {error}") from error
