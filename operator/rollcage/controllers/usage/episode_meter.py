"""Meters episodes. It writes nothing: usage rides on the status writes that there are."""

import functools
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.resources.episode import Attempt, EpisodePhase, EpisodeStatus
from rollcage.api.usage import Part
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.gpu_readings import GpuReadings
from rollcage.rules.episode.fresh_grading import is_wanted
from rollcage.rules.episode.pods import is_in_use
from rollcage.rules.usage import metering
from rollcage.rules.usage.account import Account
from rollcage.rules.usage.pool_metering import Activity
from rollcage.rules.usage.tariff import Labels, Tariff, tariff
from rollcage.views.pods import Footprint, Node, Pod
from rollcage.views.resources import Episode

T = TypeVar("T")

# Of nodes, and of pods, that went before all their seconds were priced.
_REMEMBERED = 2000


class EpisodeMeter:
    """Prices pods by the rate card and their nodes, and adds up what an episode has used."""

    def __init__(self, cluster: Cluster, gpus: GpuReadings) -> None:
        self._cluster, self._gpus = cluster, gpus
        self._gone_nodes: dict[str, Labels] = {}
        # By their episodes' UIDs.
        self._gone_pods: dict[str, Pod] = {}
        self._tariff = functools.lru_cache(4096)(self._tariff_on)
        cluster.nodes.listeners.append(self._on_node)
        cluster.pods.listeners.append(self._on_pod)

    def with_usage(
        self, episode: Episode, old: EpisodeStatus, new: EpisodeStatus, pod: Pod | None
    ) -> EpisodeStatus:
        """The new status, with whatever it ends added to its usage."""
        ends_pod, ends_attempt = metering.ends_pod(old, new), metering.ends_attempt(old, new)
        if not ends_pod and not ends_attempt:
            return new
        account, at = Account(old.usage), self._cluster.now()
        gone = self._gone_pods.get(episode.uid)
        pod = pod or (gone if gone and is_in_use(episode, gone) else None)
        if ends_pod and pod:
            self._charge_sandbox(account, pod, metering.ended_attempt(old, new), at)
        if new.outcome:
            account.recover(metering.seconds_saved(new))
        if ends_attempt:
            self._add_graders(account, episode, at)
        if part := metering.loss(new):
            account.write_off(part)
        return new.replace(usage=account.usage())

    def add_episode(self, account: Account, episode: Episode, at: datetime) -> None:
        """All that it has used until then, stored or not."""
        account.add(episode.read_usage())
        if episode.is_finished:
            return
        for pod in self._cluster.pods.where("episode", episode.key):
            if is_in_use(episode, pod):
                self._charge_sandbox(account, pod, episode.read_last_attempt(), at)
        if episode.phase != EpisodePhase.PENDING:
            self._add_graders(account, episode, at)

    def tariff_of(self, pod: Pod) -> Tariff:
        return self._tariff(pod.footprint, pod.node or "")

    def charge(
        self, account: Account, pods: list[tuple[Pod, list[tuple[Part, float]]]], seen: Activity
    ) -> None:
        """Pods with their seconds by part, and what NVML has said of their GPUs together."""
        gpu_seconds = sum(pod.footprint.gpus * each for pod, parts in pods for _, each in parts)
        watts, source = seen.gpu_power(gpu_seconds, self._cluster.settings.costs.energy.gpu_watts)
        known: Json = {"energy": source} | ({"gpuTypes": seen.gpu_types} if seen.gpu_types else {})
        for pod, parts in pods:
            own = self._tariff_on(pod.footprint, pod.node or "", watts)
            account.charge(replace(own, terms=own.terms | known), parts)
        if seen.sampled_seconds:
            account.sample(seen.percent_seconds / seen.sampled_seconds, seen.sampled_seconds)

    def _charge_sandbox(
        self, account: Account, pod: Pod, attempt: Attempt | None, at: datetime
    ) -> None:
        parts = metering.parts_of(pod, attempt, at)
        if seen := self._gpus.activity.get(pod.uid):
            self.charge(account, [(pod, parts)], seen)
        else:
            account.charge(self.tariff_of(pod), parts)

    def _add_graders(self, account: Account, episode: Episode, at: datetime) -> None:
        for grader in self._cluster.episodes.where("graded", episode.key):
            if is_wanted(grader, episode):
                self.add_episode(account, grader, at)

    def _tariff_on(self, held: Footprint, name: str, gpu_watts: float | None = None) -> Tariff:
        node = self._cluster.nodes.get(("", name))
        labels = node.labels if node else self._gone_nodes.get(name)
        return tariff(held, labels, self._cluster.settings, gpu_watts)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.labels == new.labels):
            self._tariff.cache_clear()
        if old and not new:
            _remember(self._gone_nodes, old.name, old.labels)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """A pod in use vanishes only if somebody has taken its finalizer away."""
        if old and not new:
            episode = self._cluster.episodes.get(old.labelled(names.EPISODE_LABEL))
            if episode and is_in_use(episode, old):
                _remember(self._gone_pods, episode.uid, old)


def _remember(found: dict[str, T], key: str, value: T) -> None:
    found[key] = value
    if len(found) > _REMEMBERED:
        del found[next(iter(found))]
