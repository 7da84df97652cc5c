"""Meters episodes. It writes nothing: usage rides on the writes that there are."""

import functools
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus
from rollcage.api.usage import Part
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.gpu_readings import GpuReadings
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.rules.episode.fresh_grading import is_wanted
from rollcage.rules.usage import metering
from rollcage.rules.usage.account import Account, stored_usage
from rollcage.rules.usage.footprint import Footprint, footprint
from rollcage.rules.usage.pool_metering import Activity
from rollcage.rules.usage.tariff import Labels, Tariff, tariff
from rollcage.rules.views import Pod, controller_of, label

T = TypeVar("T")

# Of nodes, and of pods, that went before all their seconds were priced.
_REMEMBERED = 2000


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.gpus = cluster, GpuReadings(cluster)
        self._gone_nodes: dict[str, Labels] = {}
        # By their episodes' UIDs.
        self._gone_pods: dict[str, Pod] = {}
        self._tariff = functools.lru_cache(4096)(self._tariff_on)
        cluster[kinds.NODE].listeners.append(self._on_node)
        cluster[kinds.POD].listeners.append(self._on_pod)

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        if _labels(old) != _labels(new):
            self._tariff.cache_clear()
        if old and not new:
            _remember(self._gone_nodes, key_of(old)[1], _labels(old) or {})

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        """Somebody has taken its finalizer away."""
        if old and not new and (name := label(old, names.EPISODE_LABEL)):
            episode = self._cluster[kinds.EPISODE].get((key_of(old)[0], name))
            if episode and _is_current(episode, Pod(old)):
                _remember(self._gone_pods, episode["metadata"]["uid"], Pod(old))

    def tariff_of(self, pod: Pod) -> Tariff:
        return self._tariff(footprint(pod.json["spec"]), pod.node or "")

    def charge(
        self, account: Account, pods: list[tuple[Pod, list[tuple[Part, float]]]], seen: Activity
    ) -> None:
        """Pods with their seconds by part, and what NVML has said of their GPUs together."""
        gpu_seconds = sum(
            footprint(pod.json["spec"]).gpus * seconds
            for pod, parts in pods
            for _, seconds in parts
        )
        watts, source = seen.gpu_power(gpu_seconds, self._cluster.settings.costs.energy.gpu_watts)
        known: Json = {"energy": source} | ({"gpuTypes": seen.gpu_types} if seen.gpu_types else {})
        for pod, parts in pods:
            own = self._tariff_on(footprint(pod.json["spec"]), pod.node or "", watts)
            account.charge(replace(own, terms=own.terms | known), parts)
        if seen.sampled_seconds:
            account.sample(seen.percent_seconds / seen.sampled_seconds, seen.sampled_seconds)

    def _charge_sandbox(self, account: Account, pod: Pod, attempt: Json, at: datetime) -> None:
        parts = metering.parts_of(pod, attempt, at)
        if seen := self.gpus.activity.get(pod.uid):
            self.charge(account, [(pod, parts)], seen)
        else:
            account.charge(self.tariff_of(pod), parts)

    def _tariff_on(self, held: Footprint, node: str, gpu_watts: float | None = None) -> Tariff:
        labels = _labels(self._cluster[kinds.NODE].get(("", node)))
        known = self._gone_nodes.get(node) if labels is None else labels
        return tariff(held, known, self._cluster.settings, gpu_watts)

    def settle(
        self, episode: Json, old: EpisodeStatus, new: EpisodeStatus, pod: Pod | None
    ) -> EpisodeStatus:
        """The new status, with whatever it ends added to its usage."""
        ends_pod, ends_attempt = metering.ends_pod(old, new), metering.ends_attempt(old, new)
        if not ends_pod and not ends_attempt:
            return new
        account, at = Account(old.usage), self._cluster.now()
        gone = self._gone_pods.get(episode["metadata"]["uid"])
        pod = pod or (gone if gone and _is_current(episode, gone) else None)
        if ends_pod and pod:
            self._charge_sandbox(account, pod, metering.last_word(old, new), at)
        if new.outcome:
            account.recover(metering.seconds_saved(new))
        if ends_attempt:
            self._add_graders(account, episode, at)
        if part := metering.loss(new):
            account.write_off(part)
        return new.replace(usage=account.usage())

    def add_episode(self, account: Account, episode: Json, at: datetime) -> Account:
        """All that it has used until then, stored or not."""
        account.add(stored_usage(episode))
        status = episode["status"]
        if "outcome" in status:
            return account
        for pod in map(Pod, self._cluster[kinds.POD].where("episode", key_of(episode))):
            if _is_current(episode, pod):
                attempt = (status.get("attempts") or [{}])[-1]
                self._charge_sandbox(account, pod, attempt, at)
        if status["phase"] != EpisodePhase.PENDING:
            self._add_graders(account, episode, at)
        return account

    def _add_graders(self, account: Account, episode: Json, at: datetime) -> None:
        for grader in self._cluster[kinds.EPISODE].where("graded", key_of(episode)):
            if is_wanted(grader, episode):
                self.add_episode(account, grader, at)


def _is_current(episode: Json, pod: Pod) -> bool:
    """The pod is in use, so it is not in the episode's stored usage yet."""
    status = episode["status"]
    attempt = (status.get("attempts") or [{}])[-1]
    return (
        "outcome" not in status
        and not attempt.get("submissionStored")
        and attempt.get("podUid") in (None, pod.uid)
        and pod.number == status["restarts"] + status.get("replacements", 0)
        and controller_of(pod.json, episode["kind"]).get("uid") == episode["metadata"]["uid"]
    )


def _labels(node: Json | None) -> Labels | None:
    return node["metadata"].get("labels", {}) if node else None


def _remember(found: dict[str, T], key: str, value: T) -> None:
    found[key] = value
    if len(found) > _REMEMBERED:
        del found[next(iter(found))]
