"""Keeps each group to `rolloutsPerTask` trainable episodes, though each verdict is its own write.

An episode takes a seat before it stores a trainable verdict, and keeps it while that write may
have happened unseen. Seats die with this process: the next leader reads every verdict afresh.
"""

from collections.abc import Callable, Hashable

from rollcage.api.base import Json
from rollcage.controllers.runtime.cluster import Cluster, batch_key, group_key
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.rules.batch import groups as rules
from rollcage.rules.batch.state_machine import episode_index


class Groups:
    def __init__(self, cluster: Cluster, wake: Callable[[Key], None]) -> None:
        self._cluster, self._wake = cluster, wake
        self._seats: dict[Hashable, set[str]] = {}
        cluster[kinds.EPISODE].listeners.append(self._on_episode)

    def why_cut(self, episode: Json) -> str | None:
        tally = self._tally(episode)
        return tally.why_cut if tally else None

    def take_seat(self, episode: Json) -> bool:
        """If there is none, the episode is woken when that may have changed."""
        if (tally := self._tally(episode)) is None:
            return True
        key, uid = group_key(episode), episode["metadata"]["uid"]
        unfinished = {each["metadata"]["uid"] for each in self._unfinished(key)}
        others = (self._seats.get(key, set()) & unfinished) - {uid}
        if tally.trainable + len(others) >= tally.needed:
            return False
        self._seats[key] = others | {uid}
        return True

    def _tally(self, episode: Json) -> rules.Tally | None:
        if (batch := self._completing_batch(episode)) is None:
            return None
        needed, spares = (
            batch["spec"].get(f"{f}PerTask", 0) for f in ("rollouts", "spareRollouts")
        )
        task = (episode_index(episode) or 0) // (needed + spares)
        deleted = rules.verdicts_of_deleted(batch["status"]).items()
        verdicts: dict[int | None, bool] = {
            index: was for index, was in deleted if index // (needed + spares) == task
        }
        for each in self._cluster[kinds.EPISODE].where("group", group_key(episode)):
            if "outcome" in each["status"]:
                verdicts[episode_index(each)] = each["status"].get("trainable", False)
        return rules.tally(needed, spares, verdicts.values())

    def _unfinished(self, key: Hashable) -> list[Json]:
        members = self._cluster[kinds.EPISODE].where("group", key)
        return [each for each in members if "outcome" not in each["status"]]

    def _completing_batch(self, episode: Json) -> Json | None:
        batch = self._cluster[kinds.BATCH].get(batch_key(episode))
        return batch if batch and rules.are_completed(batch["spec"]) else None

    def _on_episode(self, old: Json | None, new: Json | None) -> None:
        episode = new or old or {}
        key, uid = group_key(episode), episode["metadata"]["uid"]
        # Any newer version settles a guarded write: it has happened, or never can.
        had_seat = uid in self._seats.get(key, ())
        if had_seat:
            self._seats[key].remove(uid)
            if not self._seats[key]:
                del self._seats[key]
        has_ended = "outcome" in episode["status"] and not (old and "outcome" in old["status"])
        if (had_seat or has_ended) and self._completing_batch(episode):
            for each in self._unfinished(key):
                self._wake(key_of(each))
