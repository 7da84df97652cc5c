"""Knows which values must be taken out of an episode's results before they are stored."""

import contextlib

from pydantic import ValidationError

from rollcage.api import names
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.results.redaction import Redactor
from rollcage.views.resources import Episode


class SecretValues:
    """The values of the Secrets that an episode can read: now, and when its pod was created."""

    def __init__(self, cluster: Cluster, namespaces: Namespaces) -> None:
        self._episodes, self._namespaces = cluster.episodes, namespaces
        # By the episode's UID.
        self._remembered: dict[str, set[bytes]] = {}
        cluster.episodes.listeners.append(self._on_episode)

    async def remember(self, episode: Episode) -> None:
        """Call it before each pod, since a Secret can change while an episode runs."""
        if values := await self._values(episode):
            self._remembered[episode.uid] = values

    async def redactor(self, episode: Episode) -> Redactor:
        values = await self._values(episode)
        return Redactor(None) if values is None else Redactor.of(values)

    async def _values(self, episode: Episode) -> set[bytes] | None:
        """Its own and those of the episode that it works for. None if some cannot be known."""
        values, earlier = set[bytes](), set[bytes]()
        source = episode.graded_key[1] or episode.annotation(names.SOURCE_ANNOTATION) or ""
        for each in filter(None, (episode, self._episodes.get((episode.namespace, source)))):
            earlier |= self._remembered.get(each.uid, set())
            current = None
            with contextlib.suppress(ValidationError):
                current = await self._namespaces.secret_values(each.namespace, each.read_spec())
            if current is None and not earlier:
                return None
            values |= current or set()
        return values | earlier

    def _on_episode(self, old: Episode | None, new: Episode | None) -> None:
        if old and not (new and new.uid == old.uid):
            self._remembered.pop(old.uid, None)
