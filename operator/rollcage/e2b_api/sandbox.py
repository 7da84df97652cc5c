"""One sandbox as E2B's API sees it. All that is known of it is in its episode and its agent."""

import posixpath
from collections.abc import Mapping
from datetime import datetime
from typing import Self

from rollcage.api import names
from rollcage.api.agent import Folders
from rollcage.api.base import Json, Model
from rollcage.clock import utc_now
from rollcage.e2b_api.refusals import Refusal
from rollcage.sdk.sandbox.attempt import Attempt, last_attempt
from rollcage.sdk.sandbox.sandbox import AsyncSandbox
from rollcage.tasks.docker.variables import is_secret
from rollcage.views.fields import annotation
from rollcage.views.resources import Episode

_LEAST_SECRET = 8


class Note(Model):
    """An annotation of its episode. The spec's `metadata` would show the client's to the policy."""

    template: str
    metadata: dict[str, str] = {}
    # Who acts, and where, unless a request says. An image that is no template has neither.
    user: str | None = None
    workdir: str | None = None
    has_public_ports: bool = True

    @classmethod
    def of(cls, episode: Json) -> Self:
        text = annotation(episode, names.E2B_ANNOTATION) or ""
        return cls.model_validate_json(text, extra="ignore")


def has_started(episode: Json) -> bool:
    return "startedAt" in last_attempt(episode)


def started_at(episode: Json) -> datetime:
    return datetime.fromisoformat(last_attempt(episode)["startedAt"])


def ends_at(episode: Json) -> datetime:
    return Episode(episode).times_out_at or started_at(episode)


def timeout_annotation(seconds: float) -> str:
    return f"0:{seconds:.3f}"  # no sandbox has a second attempt


class Sandbox:
    def __init__(self, box: AsyncSandbox) -> None:
        self.box, self.id = box, box.name
        self.attempt: Attempt = box._attempt
        self.note = Note.of(self.attempt.episode)
        self._hidden: set[str] = set()
        self._folders: dict[str | None, Folders] = {}

    async def set_timeout(self, seconds: float) -> None:
        episode, connection = self.attempt.episode, self.attempt.connection
        value = timeout_annotation((utc_now() - started_at(episode)).total_seconds() + seconds)
        patch = {"metadata": {"annotations": {names.TIMEOUT_ANNOTATION: value}}}
        connection.episodes.put(await connection.api(lambda: connection.kube.merge(episode, patch)))

    async def hide_secrets(self, env: Mapping[str, str]) -> None:
        """From the journal. A shorter value, such as `false`, would blot out too much of it."""
        values = {v for name, v in env.items() if is_secret(name, v) and len(v) >= _LEAST_SECRET}
        if new := values - self._hidden:
            async with self.attempt.agent() as agent:
                await agent.keep_secret(value.encode() for value in new)
            self._hidden |= new

    def user(self, given: str | None) -> str | None:
        return given or self.note.user

    async def resolve(self, path: str | None, user: str | None) -> str:
        """As on E2B, a relative path is from the user's home. In a bare image, from its WORKDIR."""
        path = path or self.note.workdir or "."
        if "\0" in path:
            raise Refusal(400, "A path cannot have a NUL byte.")
        if not path.startswith("/"):
            if user not in self._folders:
                async with self.attempt.agent() as agent:
                    self._folders[user] = await agent.folders(user)
            first, _, rest = path.partition("/")
            folders = self._folders[user]
            start = folders.home if first == "~" or self.note.user else folders.workdir
            path = posixpath.normpath(f"{start.rstrip('/')}/{rest if first == '~' else path}")
        return path
