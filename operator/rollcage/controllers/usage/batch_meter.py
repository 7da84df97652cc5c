"""Adds up a batch's usage: its episodes, their pods' time after the verdict, its share of pools."""

from collections.abc import Iterator
from datetime import datetime

from rollcage.api import names
from rollcage.api.resources.batch import BatchStatus
from rollcage.api.usage import Part, PoolShare, Usage
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.usage.episode_meter import EpisodeMeter
from rollcage.controllers.usage.pool_meter import PoolMeter
from rollcage.rules.batch.groups import deleted_indexes
from rollcage.rules.usage.account import Account
from rollcage.rules.usage.metering import after_verdict
from rollcage.views.pods import Pod
from rollcage.views.resources import Batch


class BatchMeter:
    """It keeps no state and writes nothing: every figure is worked out afresh from the caches."""

    def __init__(self, cluster: Cluster, meter: EpisodeMeter, pool_meter: PoolMeter) -> None:
        self._cluster, self._meter, self._pool_meter = cluster, meter, pool_meter

    def with_usage(self, batch: Batch, new: BatchStatus) -> BatchStatus:
        """A status that is about to be stored, with its usage."""
        old, at = batch.status, self._cluster.now()
        if new.deleted and (leaving := deleted_indexes(new) - deleted_indexes(old)):
            account = Account(old.deleted.usage if old.deleted else None)
            for episode in self._cluster.episodes_of(batch):
                if episode.index in leaving:
                    account.add(episode.read_usage())
            new = new.replace(deleted=new.deleted.replace(usage=account.usage()))
        stayed = self._add_stays(Account(old.after_verdicts), batch, at).usage(at)
        if old.finished_at and old.usage:  # its episodes may be going
            usage = self._add_stays(Account(old.usage), batch, at).usage(at)
            return new.replace(usage=usage.replace(pools=old.usage.pools), after_verdicts=stayed)
        return new.replace(usage=self.usage(batch, new, at), after_verdicts=stayed)

    def usage(self, batch: Batch, status: BatchStatus, at: datetime) -> Usage:
        deleted = deleted_indexes(status)
        account = Account(status.deleted.usage if status.deleted else None, status.after_verdicts)
        self._add_stays(account, batch, at)
        for episode in self._cluster.episodes_of(batch):
            if not deleted or episode.index not in deleted:
                self._meter.add_episode(account, episode, at)
        # The stored copy stands for a pool that has been deleted.
        pools = dict((status.usage.pools if status.usage else None) or {})
        for name, share in self._pool_meter.shares_of(batch, at).items():
            if share.total.pod_seconds > (pools[name].total.pod_seconds if name in pools else 0):
                pools[name] = PoolShare.from_stored(share.to_json())
        for own in pools.values():
            account.add(own.to_json())
        return account.usage(at).replace(pools=pools or None)

    def has_pods_to_count(self, batch: Batch) -> bool:
        """They have been stopped, and keep their finalizers until the batch's next write."""
        return any(pod.is_deleting for pod, _ in self._stays(batch, self._cluster.now()))

    def _stays(self, batch: Batch, at: datetime) -> Iterator[tuple[Pod, float]]:
        for pod in self._cluster.pods.where("batch", batch.key):
            episode = self._cluster.episodes.get(pod.labelled(names.EPISODE_LABEL))
            seconds = episode and after_verdict(batch, episode, pod, at)
            if episode and seconds and episode.is_owned_by(batch):
                yield pod, seconds

    def _add_stays(self, account: Account, batch: Batch, at: datetime) -> Account:
        for pod, seconds in self._stays(batch, at):
            account.charge(self._meter.tariff_of(pod), [(Part.IDLE, seconds)])
        return account
