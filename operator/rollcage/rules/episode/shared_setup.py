"""Which sandboxes' setups have the same inputs. docs/guides/speed.md has the whole rule."""

import hashlib
import json
import re
from collections.abc import Mapping

from rollcage.api.agent import CommandSpec, Survey
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.api.settings import SandboxSettings
from rollcage.rules.episode.commands import variables
from rollcage.rules.pods.containers import AGENT
from rollcage.rules.pods.containment import policy_secret_keys_of

# The only inputs that differ between a task's first attempts.
_PER_ROLLOUT = ("ROLLCAGE_SEED", "ROLLCAGE_ROLLOUT")
# A script may put their names together, so this word counts unless it begins another variable's.
WORD, HARMLESS_ENDINGS = "ROLLCAGE", ("_TASK_ID", "_ATTEMPT", "_METADATA_FILE", "_REWARD_FILE")
_MAY_READ_SEED = re.compile(f"{WORD}(?!{'|'.join(HARMLESS_ENDINGS)})".encode())
# The fields of a podTemplate that change nothing inside the pod.
_PLACEMENT = {
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName"),
    *("schedulingGates", "priorityClassName", "runtimeClassName", "imagePullSecrets"),
}
_NOOP_SECONDS = 120


def is_self_contained(spec: EpisodeSpec, sandbox: SandboxSettings) -> bool:
    """Whether its setup can read and change nothing but the sandbox's own files."""
    return bool(spec.setup) and not any(
        (
            sandbox.allow_open_network or not sandbox.network_policies,
            spec.network and spec.network.for_setup,
            spec.services or spec.container or spec.entrypoint,
            spec.start_from,
            spec.resources.gpu,
            policy_secret_keys_of(spec),
            ((spec.pod_template or {}).get("spec") or {}).keys() - _PLACEMENT,
        )
    )


def key(
    namespace: str,
    episode_name: str,
    spec: EpisodeSpec,
    image_id: str | None,
    files: Mapping[str, tuple[bytes, int]],
) -> str | None:
    """Equal for equal inputs. None if they are not known, or name a variable that differs."""
    env = variables(episode_name, spec, 0)
    common = {name: value for name, value in env.items() if name not in _PER_ROLLOUT}
    given = [spec.setup, spec.user, spec.resources.to_json(), spec.runtime_class_name]
    listing = [
        (path, hashlib.sha256(content).hexdigest(), mode) for path, (content, mode) in files.items()
    ]
    # A node puts before the digest any one name that it knows the image by, and may change it.
    image_digest = (image_id or "").rpartition("@")[2]
    inputs = [namespace, image_digest, given, spec.pod_template, common, listing]
    text = json.dumps(inputs, sort_keys=True).encode()
    texts = (text, *(content for content, _ in files.values()))
    if not image_digest or any(map(_MAY_READ_SEED.search, texts)):
        return None
    return hashlib.sha256(text).hexdigest()


def difference(first: Survey, second: Survey) -> str | None:
    if first.digest == second.digest:
        return None
    names = sorted(name for name, _ in first.files.items() ^ second.files.items())
    return "two runs of it made different files" + (f", such as {names[0]}" if names else "")


def stand_in(source: str) -> CommandSpec:
    """Runs under setup's id after a copy, for the journal and for the next leader."""
    label = f"# the files that setup made were copied from {source}"
    return CommandSpec(argv=[AGENT, "noop"], label=label, timeout_seconds=_NOOP_SECONDS)
