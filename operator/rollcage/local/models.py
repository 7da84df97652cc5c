"""Puts hub models where verifier pods find them, since the cluster has no route out."""

from collections.abc import Sequence

from rollcage.errors import RollcageError
from rollcage.local import layout
from rollcage.local.shell import Say

_NEEDED_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def download_models(models: Sequence[str], say: Say) -> None:
    for name in models:
        say(f"Fetching {name} into {layout.MODELS}")
        try:
            from huggingface_hub import snapshot_download

            snapshot_download(name, cache_dir=layout.MODELS / "hub", allow_patterns=_NEEDED_FILES)
        except ImportError:
            raise RollcageError("Downloading a model needs `pip install -e '.[demo]'`.") from None
        except (OSError, ValueError) as error:
            raise RollcageError(f"Cannot download the model {name}: {error}") from error
