"""Reads what is to be kept, or graded elsewhere, out of a sandbox whose policy has ended."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

from rollcage.agent_client import archives
from rollcage.agent_client.agent import Agent
from rollcage.agent_client.link import Refused
from rollcage.api.resources.episode import Submission
from rollcage.api.sandbox import globs
from rollcage.api.sandbox.reward import Fresh, Reward, VerifierReward
from rollcage.controllers.runtime.threads import Threads
from rollcage.results.redaction import Redactor
from rollcage.rules.check.suspect_paths import is_by_product, is_suspect
from rollcage.verifier import client as verifier

MAX_BYTES = 64 << 20

# An episode's status is sent to every watcher.
_NAMED_PATHS, _PATH_CHARACTERS = 12, 120
# Few, since an archive's list of entries is in memory. Grading waits for no artifact.
_for_grading, _for_keeping = Threads(2), Threads(2)


@dataclass(frozen=True)
class Submitted:
    """A request for a verifier, or the changes for a fresh grader."""

    content: IO[bytes]
    summary: Submission
    # The copy for the store. None if a Secret is gone, so that its value cannot be taken out.
    kept: IO[bytes] | None
    # If not, the copy is as good as the content.
    may_have_secrets: bool


async def matching_files(agent: Agent, include: Sequence[str]) -> IO[bytes] | None:
    """An archive, or None if nothing matches."""
    received = await download(agent, include)
    return await _for_grading.run(partial(_chosen, received, include))


async def download(
    agent: Agent, include: Sequence[str], exclude: Sequence[str] = (), **choice: str
) -> IO[bytes]:
    received = archives.spool()
    await agent.save_archive(received, MAX_BYTES, include=include, exclude=exclude, **choice)
    return received


async def artifacts(
    received: IO[bytes], include: Sequence[str], redactor: Redactor
) -> IO[bytes] | None:
    """From what `download` gave. This needs the sandbox no longer, so it has no time limit."""

    def compress() -> IO[bytes] | None:
        if not (chosen := _chosen(received, include)):
            return None
        with chosen:
            archives.compress(chosen, kept := archives.spool(), redactor, relative=True)
        return kept

    return await _for_keeping.run(compress)


async def submission(agent: Agent, reward: Reward, redactor: Redactor) -> Submitted:
    """Raises Refused if the policy has left none that can be scored."""
    if reward.verifier:
        return await _request(agent, reward.verifier, redactor)
    assert reward.fresh
    return await _changes(agent, reward.fresh, redactor)


async def _changes(agent: Agent, fresh: Fresh, redactor: Redactor) -> Submitted:
    def prepare(received: IO[bytes]) -> Submitted:
        content, kept = archives.spool(), None
        is_wanted = partial(globs.is_chosen, include=fresh.carry, exclude=fresh.exclude or ())
        with received:
            archives.repack_changes(received, content, MAX_BYTES, is_wanted)
        if redactor.patterns is not None:
            archives.compress(content, kept := archives.spool(), redactor, relative=False)
        files = archives.fingerprints(kept if kept and redactor.has_work else content)
        return Submitted(content, _summary(files), kept, redactor.has_work)

    try:
        received = await download(agent, fresh.carry, fresh.exclude or (), changes="1")
        return await _for_grading.run(partial(prepare, received))
    except Refused as error:
        if error.code != "NotFound":
            raise
        raise Refused(error.code, f"nothing matches reward.fresh.carry: {fresh.carry}") from error


async def _request(agent: Agent, wanted: VerifierReward, redactor: Redactor) -> Submitted:
    path, received = wanted.input_file, archives.spool()

    def prepare() -> Submitted:
        with received:
            request = copy = verifier.request_for(received.read(), wanted.format)
        if redactor.has_work:
            copy = json.dumps(redactor.json(json.loads(request))).encode()
        summary = _summary({path: hashlib.sha256(copy).hexdigest()})
        kept = None if redactor.patterns is None else _spooled(copy)
        return Submitted(_spooled(request), summary, kept, redactor.has_work)

    try:
        await agent.save_file(path, received, verifier.MAX_INPUT_BYTES)
        return await _for_grading.run(prepare)
    except (Refused, ValueError) as error:
        raise Refused("Invalid", f"{path}: {error}") from error


def _spooled(content: bytes) -> IO[bytes]:
    (file := archives.spool()).write(content)
    return file


def _summary(fingerprints: dict[str, str]) -> Submission:
    files = {path: mark for path, mark in sorted(fingerprints.items()) if not is_by_product(path)}
    named = sorted(files, key=lambda path: not is_suspect(path))[:_NAMED_PATHS]
    return Submission(
        files=len(files),
        digest=hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16],
        paths=[path[-_PATH_CHARACTERS:].encode(errors="replace").decode() for path in named],
    )


def _chosen(received: IO[bytes], include: Sequence[str]) -> IO[bytes] | None:
    """The agent's choice is checked, not believed."""
    copy, is_wanted = archives.spool(), partial(globs.is_chosen, include=include, exclude=())
    with received:
        return copy if archives.repack(received, copy, MAX_BYTES, is_wanted) else None
