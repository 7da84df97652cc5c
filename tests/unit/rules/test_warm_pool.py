"""Held episodes, spares, and the images to pull ahead."""

import pytest

from rollcage.api.resources.episode import EpisodePhase, EpisodeStatus, Submission
from rollcage.api.resources.warm_pool import WarmPoolSpec
from rollcage.api.verdicts import Outcome
from rollcage.rules.endings import Ending
from rollcage.rules.episode import pods
from rollcage.rules.episode import state_machine as rules
from rollcage.rules.episode.commands import StageResult
from rollcage.rules.episode.state_machine import Observed
from rollcage.rules.pods import images, starting
from rollcage.rules.pools import warm_pool
from rollcage.views.pods import Pod
from tests.unit.builders import at, batch, died, episode, episode_spec, pod, settings

DRIVEN = episode_spec(command=None, budgetSeconds=600, failureReward=-1)


def decide(status, seconds, found, **seen):
    return rules.decide(
        "e", DRIVEN, status, Observed(at(seconds), Pod(found), **seen), settings().sandbox
    )


def may_release(status, found):
    return pods.may_release(episode(**status.to_json()), found)


@pytest.fixture
def ready():
    return decide(EpisodeStatus(), 0, pod(), held=True, result=StageResult()).status


def test_a_held_pod_is_replaced_before_it_is_too_old_for_a_whole_budget(ready):
    plan = decide(ready, 1000, pod(), held=True)
    assert (plan.status, plan.revisit_in) == (ready, 2000 - 1000 - 600 - 90 - 30)
    status = decide(ready, 1000 + plan.revisit_in, pod(), held=True).status
    assert (status.replacements, status.restarts, status.preemptions) == (1, 0, 0)
    assert [attempt.pod for attempt in status.attempts] == ["e-a0-r1"]
    assert may_release(status, Pod(pod()))
    assert not may_release(ready, Pod(pod(uid="next", number=1)))


def test_once_released_a_ready_sandbox_is_the_policys(ready):
    died_held = decide(ready, 9, died(), held=True).status
    assert decide(died_held, 19, died(), node_outlived=True).status.outcome == "StartFailed"
    died_released = decide(ready, 9, died()).status
    assert decide(died_released, 19, died(), node_outlived=True).status.reward == -1
    status = decide(ready, 9, pod(deleting=True)).status
    assert (status.replacements, status.restarts, status.preemptions) == (0, 1, 1)


def spare(uid, shape="new", **fields):
    found = pod(uid=uid, **fields)
    found["metadata"]["labels"] = {"rollcage.dev/shape": shape}
    return Pod(found)


def plan(warm, give_up=None, seconds=0, **spec):
    wanted = WarmPoolSpec.model_validate({"template": {"image": "i"}, **spec})
    found = warm_pool.decide(wanted, warm, warm_pool.Need("new", 1000), give_up, at(seconds))
    return [each.uid for each in found.delete], found.create


def test_a_pool_is_paced_and_never_overshoots():
    slow = spare("starting", state={"waiting": {}})
    assert plan([slow], replicas=9, maxStarting=3) == ([], 2)
    assert plan([spare("a"), spare("going", deleting=True)], replicas=3) == ([], 1)
    assert plan([spare("a"), spare("old", "old")], replicas=2) == (["old"], 0)
    assert plan([slow, spare("a")], replicas=1) == (["starting"], 0)
    assert plan([spare("a")], seconds=1001) == (["a"], 0)
    assert plan([spare("a"), slow], give_up=1, replicas=5) == (["starting"], 0)


def unscheduled(message):
    found = pod()
    del found["spec"]["nodeName"]
    found["status"]["conditions"] = [
        {"type": "PodScheduled", "status": "False", "message": f"0/2 nodes: {message}. preemption"}
    ]
    return Pod(found)


def test_a_held_pod_may_wait_for_room_but_not_for_a_node_that_matches():
    assert not starting.is_free_to_start(unscheduled("2 Too many pods"), held=True)
    assert starting.is_free_to_start(unscheduled("2 Too many pods"), held=False)
    assert starting.is_free_to_start(unscheduled("2 didn't match Pod's selector"), held=True)


def test_spares_give_way_only_where_that_makes_room():
    plain, with_gpu = (
        WarmPoolSpec.model_validate({"template": {"image": "i", **fields}})
        for fields in ({}, {"resources": {"gpu": 1}})
    )
    no_gpu = "2 Insufficient nvidia.com/gpu"
    assert not warm_pool.could_make_room(plain, unscheduled(no_gpu))
    assert warm_pool.could_make_room(with_gpu, unscheduled(no_gpu))
    assert warm_pool.could_make_room(plain, unscheduled(f"1 Insufficient cpu, {no_gpu}"))


def test_only_the_next_images_are_pulled():
    def upcoming(created, **spec):
        spec |= {"rolloutsPerTask": 2, "prePull": ["z", "a"]}
        return images.upcoming(batch(spec, created=created), "aabcd")

    assert upcoming(0) == ["z"]
    assert upcoming(0, parallelism=4) == ["b", "c", "z"]
    assert upcoming(7, parallelism=2) == ["d", "z"]
    assert images.full_name("library/python") == images.full_name("python:latest")


def test_a_pod_lost_before_its_submission_was_stored_is_still_counted(ready):
    scoring = ready.replace(phase=EpisodePhase.SCORING)
    read = Submission(files=0, digest="", paths=[])
    stored = decide(scoring, 9, pod(deleting=True), submission=read, submission_stored=True).status
    assert may_release(stored, Pod(pod()))
    status = decide(stored, 9, pod(), result=StageResult(Ending(Outcome.COMPLETED, score=3))).status
    assert (status.reward, status.preemptions, status.restarts) == (3, 1, 0)
