"""Where results lie in the store, below v1/NAMESPACE/.

NAME/CREATED-UID/                 a batch or a lone episode. The newest of one name sorts last
    batch.json, rows.jsonl.gz
    records/EPISODE.json
    files/EPISODE/
        commands.jsonl, attempt-N-commands.jsonl, artifacts.tar.gz, and the same after "grader-"
        submission-N.tar.gz, submission-N.json, submission-N, transcript-N.json
    checkpoints/EPISODE/attempt-N-SLOT, named-NAME
_tasks/v1/HASH.jsonl              a batch's `tasksFrom`, by its SHA-256
_templates/v1/                    E2B's templates
    names/NAMEHASH/TAGHASH.json, builds/ID.json, files/HASH
_runs/HASH/                       a run, by the SHA-256 of its name
    batches/CREATED-UID.json      its index
    episodes/CREATED-UID.json     the rows of its lone episodes
    log/TIME-RANDOM.json
"""

import hashlib
import re
from datetime import datetime

from rollcage.api import names
from rollcage.views.objects import Object
from rollcage.views.resources import Episode

COMMANDS = "commands.jsonl"
ARTIFACTS = "artifacts.tar.gz"
GRADER_PREFIX = "grader-"

_FOLDER = re.compile(r"[a-z0-9][-a-z0-9.]{0,62}/[0-9]{14}-[-a-f0-9]{36}")
_TIME = re.compile(r"(?:_runs/[^/]+/[^/]+|[^_/][^/]*)/([0-9]{14})")
_UNREDACTED = re.compile(r"/files/[^/]+/submission-[0-9]+$")


def folder_of(obj: Object) -> str:
    if _FOLDER.fullmatch(given := obj.annotation(names.RESULTS_ANNOTATION) or ""):
        return given
    return f"{obj.name}/{as_time(obj.created_at)}-{obj.uid}"


def is_folder(text: str) -> bool:
    return bool(_FOLDER.fullmatch(text))


def as_time(at: datetime) -> str:
    return f"{at:%Y%m%d%H%M%S}"


def time_in(key: str) -> str | None:
    """When the batch, episode or log entry that a key belongs to was made."""
    return found[1] if (found := _TIME.match(key)) else None


def batch(folder: str) -> str:
    return f"{folder}/batch.json"


def packed_rows(folder: str) -> str:
    return f"{folder}/rows.jsonl.gz"


def records(folder: str) -> str:
    return f"{folder}/records"


def record(folder: str, episode: str) -> str:
    return f"{records(folder)}/{episode}.json"


def file(folder: str, episode: str, name: str) -> str:
    return f"{folder}/files/{episode}/{name}"


def commands_of_attempt(attempt: int) -> str:
    """The file's name while the attempt runs, and afterwards unless it was the last."""
    return f"attempt-{attempt}-{COMMANDS}"


def transcript(folder: str, episode: str, attempt: int) -> str:
    return file(folder, episode, f"transcript-{attempt}.json")


def submitted_changes(folder: str, episode: str, attempt: int) -> str:
    return file(folder, episode, f"submission-{attempt}.tar.gz")


def submitted_request(folder: str, episode: str, attempt: int) -> str:
    return file(folder, episode, f"submission-{attempt}.json")


def kept_submission(episode: Episode) -> str:
    """Of its current attempt."""
    key = submitted_request if episode.is_scored_by_a_model else submitted_changes
    return key(folder_of(episode), episode.name, episode.restarts)


def unredacted_submission(episode: Object, attempt: int) -> str:
    """Only of an episode that has Secrets, and only until it has been scored."""
    return file(folder_of(episode), episode.name, f"submission-{attempt}")


def checkpoints(episode: Object) -> str:
    return f"{folder_of(episode)}/checkpoints/{episode.name}"


def checkpoint_slot(episode: Object, attempt: int, slot: int) -> str:
    return f"{checkpoints(episode)}/attempt-{attempt}-{slot}"


def named_checkpoint(episode: Object, name: str) -> str:
    return f"{checkpoints(episode)}/named-{name}"


def built_image(digest: str) -> str:
    return f"_builds/v1/{digest}.json"


def template_tags(name: str) -> str:
    return f"_templates/v1/names/{hashlib.sha256(name.encode()).hexdigest()}"


def template(name: str, tag: str) -> str:
    return f"{template_tags(name)}/{hashlib.sha256(tag.encode()).hexdigest()}.json"


def template_build(build_id: str) -> str:
    return f"_templates/v1/builds/{build_id}.json"


def template_files(digest: str) -> str:
    return f"_templates/v1/files/{digest}"


def is_private(key: str) -> bool:
    """What is not redacted is not for viewers."""
    is_checkpoint = key.split("/")[2:3] == ["checkpoints"]
    return (
        is_checkpoint or key.startswith(("_tasks", "_templates")) or bool(_UNREDACTED.search(key))
    )


def run_index(run: str) -> str:
    return f"{run_folder(run)}/batches"


def index_entry(run: str, folder: str) -> str:
    return f"{run_index(run)}/{folder.partition('/')[2]}.json"


def run_episodes(run: str) -> str:
    return f"{run_folder(run)}/episodes"


def run_episode(run: str, folder: str) -> str:
    return f"{run_episodes(run)}/{folder.partition('/')[2]}.json"


def run_log(run: str) -> str:
    return f"{run_folder(run)}/log"


def log_entry(run: str, at: datetime, unique: str) -> str:
    return f"{run_log(run)}/{at:%Y%m%d%H%M%S%f}-{unique}.json"


def run_folder(run: str) -> str:
    """No resource's name starts with _."""
    return f"_runs/{hashlib.sha256(run.encode(errors='replace')).hexdigest()}"
