"""Takes an EpisodeSandbox from its creation to its verdict. clean_up.py has what follows.

The order of writes is what makes a crash at any point safe:

1. The pod is created, with a finalizer and a name fixed by episode and attempt. Or a warm pod is
   given that finalizer and the attempt's labels.
2. Its network is shown to be closed, and it is set up.
3. Its UID is stored, with `Running` or, if it is held, `Ready`. Only then can a policy start.
4. The pod's deadline is lowered. Until then the agent enforces the budget.
5. The attempt's end is stored with its usage, in one write guarded by the episode's version.
6. Its commands, submission and artifacts go to the results store.
7. Only then is the pod deleted and its finalizer removed.
"""

import asyncio
import random

from pydantic import ValidationError

from rollcage.api import names
from rollcage.api.base import explain
from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus
from rollcage.api.verdicts import Reason
from rollcage.controllers.episode.announce import announce_episode
from rollcage.controllers.episode.groups import GroupSlots
from rollcage.controllers.episode.live_attempt import LiveAttempt
from rollcage.controllers.episode.node_check import until_node_outlives
from rollcage.controllers.episode.observer import Observer
from rollcage.controllers.episode.stage_runner import StageRunner
from rollcage.controllers.pods.isolation import IsolationProbes
from rollcage.controllers.pods.launch import Launcher
from rollcage.controllers.results.retention import needs_holding
from rollcage.controllers.results.secret_values import SecretValues
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.controllers.runtime.events import Events
from rollcage.controllers.usage.episode_meter import EpisodeMeter
from rollcage.kube.queue import WorkQueue
from rollcage.rules.endings import Ending, start_failed
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.state_machine import Observed, Plan, Step
from rollcage.views.objects import Key
from rollcage.views.pods import Pod
from rollcage.views.resources import Episode

# Hundreds of episodes can wait on one quota, and each try is a write.
_MAX_REFUSAL_BACKOFF_SECONDS = 15


class EpisodeController:
    """Gives each episode a pod, runs its stages there, restarts it if that is lost, and ends it."""

    def __init__(
        self,
        queue: WorkQueue,
        cluster: Cluster,
        observer: Observer,
        slots: GroupSlots,
        launcher: Launcher,
        probes: IsolationProbes,
        stages: StageRunner,
        meter: EpisodeMeter,
        secrets: SecretValues,
        events: Events,
    ) -> None:
        self.queue, self._cluster, self._observer, self._slots = queue, cluster, observer, slots
        self._launcher, self._stages, self._meter, self._events = launcher, stages, meter, events
        self._probes, self._secrets = probes, secrets
        self._live: dict[Key, LiveAttempt] = {}
        queue.follow(cluster.episodes)

    async def reconcile(self, key: Key) -> None:
        """Observe, decide, write the decision, and only then act on it."""
        episode = self._cluster.episodes.get(key)
        if episode is None or episode.is_finished:
            self._forget(key)
            return
        stored = episode.read_status()
        if not (live := await self._take_up(episode, stored)):
            return
        status = live.unstored or stored

        seen = await self._observer.observe(episode, status, live)
        plan = rules.decide(episode.name, live.spec, status, seen, self._cluster.settings.sandbox)
        if await self._write(episode, stored, plan.status, live, seen.pod):
            await self._act(episode, plan, live, seen)

    async def _take_up(self, episode: Episode, stored: EpisodeStatus) -> LiveAttempt | None:
        """What this process knows of the current attempt. None if a write had to come first."""
        live = self._live.get(episode.key)
        if not live or live.identity != (episode.uid, episode.pod_number):
            self._forget(episode.key)
            try:
                live = self._live[episode.key] = LiveAttempt(episode)
            except ValidationError as error:
                ending = start_failed(Reason.INVALID_SPEC, explain(error, "spec"))
                await self._store(
                    episode, stored, rules.refuse(stored, ending, self._cluster.now())
                )
                return None
        if not (episode.batch_key[1] or episode.is_grader) and needs_holding(episode):
            await self._cluster.add_finalizer(episode, names.STORED_FINALIZER)
            return None
        finalizer = names.CHECKPOINTS_FINALIZER
        if live.spec.checkpoint and not (episode.is_deleting or episode.has_finalizer(finalizer)):
            await self._cluster.add_finalizer(episode, finalizer)
            return None
        if episode.is_lone_in_run and not (episode.is_deleting or episode.has_finalizer()):
            await self._cluster.add_finalizer(episode)  # until its run's ledger has it
            return None
        return live

    async def _write(
        self,
        episode: Episode,
        old: EpisodeStatus,
        new: EpisodeStatus,
        live: LiveAttempt,
        pod: Pod | None,
    ) -> bool:
        """False if the decision cannot stand yet. The episode is woken when it may."""
        if new.trainable and not self._slots.reserve(episode):
            return False
        wait = rules.seconds_until_worth_storing(live.spec, old, new, self._cluster.now())
        if wait > 0:
            live.unstored = new
            self.queue.add(episode.key, wait)
        else:
            await self._store(episode, old, self._meter.with_usage(episode, old, new, pod))
            live.unstored = None
        return True

    async def _store(self, episode: Episode, old: EpisodeStatus, new: EpisodeStatus) -> None:
        """The only write of an unfinished episode's status, from which its Events follow."""
        if new != old and (new := await self._secrets.redacted_status(episode, new)) != old:
            await self._cluster.write_status(episode, new)
            if old.phase is EpisodePhase.PENDING:
                self._stages.note_start()
            announce_episode(self._events, episode, old, new, self._cluster.now())

    async def _act(self, episode: Episode, plan: Plan, live: LiveAttempt, seen: Observed) -> None:
        if plan.revisit_in is not None:
            self.queue.add(episode.key, plan.revisit_in)
        if plan.step is Step.CREATE_POD:
            await self._provide_pod(episode, plan.status, live, seen.held)
        elif plan.step is Step.PROBE_NETWORK:
            assert seen.pod
            self._probes.begin(seen.pod)
        elif plan.step is Step.CHECK_NODE:
            if seen.pod and not live.node_check:
                live.node_check = asyncio.create_task(until_node_outlives(self._cluster, seen.pod))
                live.node_check.add_done_callback(lambda _: self.queue.add(episode.key))
        elif plan.step:
            await self._stages.run(plan.step, episode, plan.status, seen.pod, live)

    async def _provide_pod(
        self, episode: Episode, status: EpisodeStatus, live: LiveAttempt, held: bool
    ) -> None:
        """A refusal is something that the next reconcile observes."""
        self._stages.note_start()
        name = rules.current_attempt(episode.name, status).pod
        live.refusal = refusal = await self._launcher.provide_pod(episode, live.spec, name, held)
        if isinstance(refusal, Ending) or (refusal and refusal.reason != status.reason):
            self.queue.add(episode.key)
        elif refusal:
            live.refusals += 1
            delay = min(live.refusals, _MAX_REFUSAL_BACKOFF_SECONDS) * random.uniform(0.5, 1)
            self.queue.add(episode.key, delay)

    def _forget(self, key: Key) -> None:
        if live := self._live.pop(key, None):
            live.stop()
            self._launcher.withdraw(key)
