import itertools
from datetime import timedelta

from rollcage.api import names
from rollcage.controllers.pods import pacing
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.rules.pods.starting import takes_a_turn
from rollcage.rules.views import Pod
from tests.support.lab import until
from tests.unit.builders import START, at, died, pod, settings

CREATING = {"waiting": {"reason": "ContainerCreating"}}
_versions = itertools.count(1)


def of_episode(found, name="e"):
    found["metadata"] |= {"name": name, "uid": name, "namespace": "n"}
    found["metadata"]["resourceVersion"] = str(next(_versions))
    found["metadata"]["labels"][names.EPISODE_LABEL] = name
    return found


def episode(name, restarts=0, **labels):
    metadata = {"name": name, "namespace": "n", "labels": {names.BATCH_LABEL: name[0], **labels}}
    return {"metadata": metadata, "status": {"restarts": restarts}}


class World:
    """Creates each pod as the launcher does, and remembers the order."""

    def __init__(self, limit):
        self.now = START
        self.cluster = Cluster(None, settings(sandbox={"maxStarting": limit}), lambda: self.now)
        self.pacer = pacing.Pacer(self.cluster)
        self.episodes, self.woken, self.created = {}, [], []
        self.pacer.listeners.append(self.woken.append)

    def ask(self, *episodes):
        for each in episodes:
            self.episodes[key := key_of(each)] = each
            if not self.pacer.must_wait(each):
                self.cluster[kinds.POD].put(of_episode(pod(state=CREATING), key[1]))
                self.created.append(key[1])
                self.pacer.leave(key)

    def answer_calls(self):
        while self.woken:
            self.ask(self.episodes[self.woken.pop(0)])

    def start(self, name):
        self.cluster[kinds.POD].put(of_episode(pod(), name))


def test_only_a_pod_that_a_node_is_busy_with_takes_a_turn():
    unschedulable = pod(state=CREATING, conditions=[{"type": "PodScheduled", "message": "full"}])
    del unschedulable["spec"]["nodeName"]
    gated = pod(state=CREATING)
    gated["spec"]["schedulingGates"] = [{"name": "kueue"}]
    no_image = pod(state={"waiting": {"reason": "ErrImagePull"}})
    for other in (
        pod(),
        died(),
        pod(state=CREATING, deleting=True),
        unschedulable,
        gated,
        no_image,
    ):
        assert not takes_a_turn(Pod(of_episode(other)), at(1))
    assert not takes_a_turn(Pod(pod(state=CREATING)), at(1)), "a spare's"
    starting = Pod(of_episode(pod(state=CREATING)))
    assert takes_a_turn(starting, at(59))
    assert not takes_a_turn(starting, at(60))


async def test_nothing_waits_without_a_limit():
    world = World(0)
    world.ask(*(episode(f"a{n}") for n in range(50)))
    assert len(world.created) == 50


async def test_batches_and_restarts_take_turns_as_pods_start():
    world = World(2)
    world.ask(*map(episode, ["a0", "a1", "a2", "a3", "a4", "b0", "b1"]), episode("a9", restarts=1))
    world.ask(episode("a4"), episode("a2"))  # asking again moves nobody
    for started in range(6):
        assert len(world.created) == started + 2
        world.start(world.created[started])
        world.answer_calls()
    assert world.created == ["a0", "a1", "a2", "b0", "a9", "a3", "b1", "a4"]


async def test_a_job_on_a_gpu_never_waits():
    world = World(1)
    world.ask(episode("a0"), episode("a1"), episode("j0", **{names.JOB_LABEL: "pool"}))
    assert world.created == ["a0", "j0"]


async def test_a_cancelled_episode_passes_on_its_place_or_its_turn():
    world = World(1)
    world.ask(*map(episode, ["a0", "a1", "a2", "a3"]))
    world.pacer.leave(("n", "a1"))
    world.start("a0")
    world.ask(episode("b0"))  # a newcomer cannot take a turn that has been given
    world.pacer.leave(("n", "a2"))
    assert (world.woken, world.created) == ([("n", "a2"), ("n", "a3")], ["a0"])


async def test_a_new_leader_counts_the_pods_that_it_finds():
    world = World(1)
    world.cluster[kinds.POD].put(found := of_episode(pod(state=CREATING), "old"))
    world.ask(episode("a0"))
    assert world.created == []
    world.cluster[kinds.POD].drop(found)
    assert world.woken == [("n", "a0")]


async def test_neither_a_slow_pod_nor_an_unused_turn_blocks_the_line(monkeypatch):
    monkeypatch.setattr(pacing, "_LOOK_AGAIN_SECONDS", 0.001)
    monkeypatch.setattr(pacing, "_TURN_KEPT_SECONDS", 0)
    world = World(1)
    world.ask(*map(episode, ["a0", "a1", "a2"]))
    world.now = START + timedelta(minutes=2)

    async def all_were_called():
        return world.woken == [("n", "a1"), ("n", "a2")]

    await until(all_were_called, "both turns")


async def test_a_lone_episode_is_woken_to_say_that_it_has_waited_long(monkeypatch):
    monkeypatch.setattr(pacing, "_LOOK_AGAIN_SECONDS", 0.001)
    world, lone = World(1), {names.BATCH_LABEL: None}
    world.ask(episode("a0"), episode("new", **lone))
    monkeypatch.setattr(pacing, "_SILENT_SECONDS", 0)
    world.ask(episode("a1"), episode("old", **lone))
    assert await until(lambda: world.woken, "a call") == [("n", "old")]
    said = [world.pacer.worth_saying(("n", name)) for name in ("new", "a1", "old")]
    assert [wait and wait.reason for wait in said] == [None, None, "Paced"]
