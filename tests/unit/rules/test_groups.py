import itertools
import json

import pytest

from rollcage import InvalidSpec
from rollcage.api.resources.batch import BatchSpec, BatchStatus
from rollcage.controllers.episode.groups import GroupSlots
from rollcage.controllers.runtime.cluster import Cluster
from rollcage.results import task_lists
from rollcage.rules.batch import state_machine as rules
from rollcage.rules.batch.episodes import episode_manifest
from rollcage.sdk.training.steps import Backlog
from rollcage.views.resources import Episode
from tests.unit.builders import START, at, episode
from tests.unit.rules.test_batch import BATCH, batch_spec

TRAINABLE = {"outcome": "Completed", "trainable": True}
LOST = {"outcome": "Disrupted", "trainable": False}


class Group:
    """Two of three, in a cache that the test writes to."""

    def __init__(self, **status):
        self.spec = batch_spec(rolloutsPerTask=2, spareRolloutsPerTask=1)
        self.cluster, self.versions = Cluster(None, None), itertools.count(1)
        self.groups = GroupSlots(self.cluster, lambda _: None)
        batch = BATCH.json | {"spec": self.spec.to_json(), "status": status}
        self.cluster.batches.put(self.versioned(batch))

    def versioned(self, obj):
        own = {"resourceVersion": str(next(self.versions)), "uid": obj["metadata"]["name"]}
        return obj | {"metadata": own | obj["metadata"]}

    def put(self, index, **status):
        found = self.versioned(episode_manifest(BATCH, self.spec, index))
        self.cluster.episodes.put(found := found | {"status": status})
        return Episode(found)


def test_a_slot_is_kept_until_its_write_is_known_to_have_failed():
    group = Group()
    first, second, third = map(group.put, range(3))
    assert [group.groups.reserve(each) for each in (first, second, third)] == [True, True, False]
    group.put(0, **TRAINABLE)
    assert not group.groups.reserve(third)
    assert group.groups.why_cut(third) is None
    group.put(1)
    assert [group.groups.reserve(each) for each in (third, second)] == [True, False]
    group.put(2, **TRAINABLE)
    assert "has 2 trainable" in group.groups.why_cut(second)


def test_a_deleted_episode_keeps_its_place_in_its_group():
    group = Group(deleted={"indexes": "0", "trainableIndexes": "0"})
    group.put(1, **TRAINABLE)
    assert not group.groups.reserve(group.put(2))
    group = Group(deleted={"indexes": "0"})
    group.put(1, **LOST)
    assert "no longer" in group.groups.why_cut(group.put(2))


def decide(spec, statuses, status=None, seconds=0):
    episodes = {index: episode(index, **s) for index, s in enumerate(statuses)}
    return rules.decide(spec, status or BatchStatus(), episodes, at(seconds), "")


def test_min_tasks_cuts_the_batch_and_parallelism_no_longer_holds_it_back():
    spec = batch_spec([{"id": i} for i in "abcdef"], minTasks=2, parallelism=1)
    plan = decide(spec, [TRAINABLE, LOST])
    assert (plan.status.cut, plan.create, plan.status.groups.unfillable) == (None, [2], 1)
    plan = decide(spec, [TRAINABLE, LOST, TRAINABLE])
    assert (plan.status.cut, plan.create) == ("its batch has 2 whole groups", [3, 4, 5])


def test_a_deadline_counts_from_the_release():
    held = decide(batch_spec(deadlineSeconds=10, hold=True), [{}]).status
    plan = decide(spec := batch_spec(deadlineSeconds=10), [{}], held, seconds=100)
    assert (plan.status.cut, plan.revisit_in) == (None, 10)
    assert decide(spec, [{}], plan.status, seconds=110).status.cut == "its batch has run for 10 s"
    assert decide(spec, [TRAINABLE], BatchStatus(started_at=START), seconds=110).status.cut is None


def test_carried_tasks_lead_the_next_step_and_none_is_lost():
    backlog, source, steps = Backlog(max_carries=2), iter(["abc", "def", "ahi"]), []
    while tasks := backlog.next_step(map(list, source)):
        steps.append("".join(task["id"] for task in tasks))
        backlog.carry(tasks, ["a", "e"][: len(steps)])
    assert steps == ["abc", "ade", "aef", "eah", "ai", "a"]


def test_tasks_that_do_not_fit_go_to_the_store_and_come_back_whole():
    spec = batch_spec([{"id": f"ü\u2028{n}", "files": {"/f": "x" * 4000}} for n in range(300)])
    fitted, content = task_lists.fit(spec.to_json())
    assert len(json.dumps(fitted)) < 1000
    assert task_lists.with_tasks(BatchSpec.model_validate(fitted), content) == spec
    with pytest.raises(InvalidSpec, match="line 3: imag: unknown field"):
        task_lists.with_tasks(spec, b'{"id": 1}\r\n\r\n{"id": 2, "imag": "i"}')
    with pytest.raises(InvalidSpec, match="the id '1' is used 2 times"):
        task_lists.with_tasks(spec, b'{"id": 1}\n{"id": "1"}')
