"""Keeps each group to `rolloutsPerTask` trainable episodes, though verdicts are written apart."""

from collections.abc import Callable, Hashable

from rollcage.controllers.runtime.cluster import Cluster
from rollcage.rules.batch import groups as rules
from rollcage.views.objects import Key
from rollcage.views.resources import Batch, Episode


class GroupSlots:
    """An episode reserves a slot in its group before it stores a trainable verdict.

    It keeps the slot while that write may have happened unseen. Slots are only in memory, since the
    next leader reads every verdict afresh.
    """

    def __init__(self, cluster: Cluster, wake: Callable[[Key], None]) -> None:
        self._cluster, self._wake = cluster, wake
        self._reserved: dict[Hashable, set[str]] = {}
        cluster.episodes.listeners.append(self._on_episode)

    def why_cut(self, episode: Episode) -> str | None:
        tally = self._tally(episode)
        return tally.why_cut if tally else None

    def reserve(self, episode: Episode) -> bool:
        """If no slot is free, the episode is woken when that may have changed."""
        if (tally := self._tally(episode)) is None:
            return True
        unfinished = {each.uid for each in self._unfinished(episode)}
        others = (self._reserved.get(episode.group_key, set()) & unfinished) - {episode.uid}
        if tally.trainable + len(others) >= tally.needed:
            return False
        self._reserved[episode.group_key] = others | {episode.uid}
        return True

    def _tally(self, episode: Episode) -> rules.Tally | None:
        if not (batch := self._batch_that_cuts(episode)):
            return None
        members = self._cluster.episodes.where("group", episode.group_key)
        return rules.tally_of(batch, episode.index or 0, members)

    def _unfinished(self, episode: Episode) -> list[Episode]:
        members = self._cluster.episodes.where("group", episode.group_key)
        return [each for each in members if not each.is_finished]

    def _batch_that_cuts(self, episode: Episode) -> Batch | None:
        batch = self._cluster.batches.get(episode.batch_key)
        return batch if batch and batch.cuts_groups else None

    def _on_episode(self, old: Episode | None, new: Episode | None) -> None:
        episode = new or old
        assert episode
        # Any newer version settles a guarded write: it has happened, or never can.
        if had_slot := episode.uid in (reserved := self._reserved.get(episode.group_key, set())):
            reserved.remove(episode.uid)
            if not reserved:
                del self._reserved[episode.group_key]
        has_ended = episode.is_finished and not (old and old.is_finished)
        if (had_slot or has_ended) and self._batch_that_cuts(episode):
            for each in self._unfinished(episode):
                self._wake(each.key)
