"""`client.steps` and streams, over batches whose episodes already have their verdicts."""

import asyncio
from types import SimpleNamespace

import pytest

from rollcage import AsyncClient, Client, RollcageError
from rollcage.api import names
from rollcage.sdk import blocking
from rollcage.sdk._internal import specs
from rollcage.sdk.outcomes import Result
from rollcage.sdk.training import step
from rollcage.sdk.training.steps import Backlog, steps
from rollcage.sdk.training.stream import AsyncStream
from rollcage.views.resources import Episode


class Connection:
    is_closed = False
    spawn = staticmethod(asyncio.create_task)

    def __init__(self, *verdicts, batch=None):
        self._verdicts, self.owned, self.batch = verdicts, {}, batch
        self.episodes = SimpleNamespace(where=lambda *_: map(self._episode, range(len(verdicts))))

    def _episode(self, index):
        metadata = {"uid": str(index), "labels": {names.INDEX_LABEL: str(index)}}
        return {
            "metadata": metadata,
            "spec": {},
            "status": {"phase": "Finished", **self._verdicts[index]},
        }

    def subscribe(self, *_):
        return lambda: None

    async def get(self, *_):
        return self.batch

    async def patch(self, *_):
        pass

    give_up = patch

    async def start(self, tasks, **spec):
        wanted = specs.batch_spec(tasks, {"image": "i", "command": "true", **spec})
        return step.AsyncStep(self, {"metadata": {"name": "b", "uid": "b"}}, wanted, None)


@pytest.fixture(autouse=True)
def _verdicts_as_they_are(monkeypatch):
    async def roll_out(_, episode, __):
        index = Episode(episode).index
        return Result.of({"episode": "e", "task": "t", "rollout": index, **episode["status"]})

    monkeypatch.setattr(step, "roll_out", roll_out)


OWN_LIMIT = {"spend_limit": {"cost": 1}}


def stopped_by(scope, uid="b"):
    """The message does not say whose limit it was."""
    reached = {"type": "SpendLimitReached", "status": "True", "reason": scope}
    batch = {"metadata": {"uid": uid}, "status": {"conditions": [reached]}}
    verdict = {"outcome": "Cancelled", "reason": "SpendLimit", "message": "no money"}
    return Connection(verdict, batch=batch if scope else None)


async def steps_taken(connection, after_a_step=lambda: None, **spec):
    taken, data = [], [["t"]] * 3
    try:
        async for each in steps(connection, connection.start, data, 1, Backlog(0), spec):
            taken += [group.step async for group in each.run()]
            after_a_step()
    except RollcageError as error:
        taken.append(str(error))
    return taken


STOPPED, ALL = [0, "The steps have stopped: no money"], [0, 1, 2]


@pytest.mark.parametrize(
    ("scope", "expected"), [("Run", STOPPED), ("Stage", STOPPED), ("Batch", ALL)]
)
@pytest.mark.parametrize("own", [{}, OWN_LIMIT])
async def test_steps_end_at_the_limit_of_their_run_or_stage_only(scope, expected, own):
    assert await steps_taken(stopped_by(scope), run="r", **own) == expected


async def test_steps_end_though_the_batch_is_deleted_during_the_update():
    connection = stopped_by("Run")

    def delete():
        connection.batch = None

    assert await steps_taken(connection, delete, run="r", **OWN_LIMIT) == STOPPED


@pytest.mark.parametrize(
    ("spec", "expected"), [({"run": "r"}, STOPPED), ({"run": "r", **OWN_LIMIT}, ALL), ({}, ALL)]
)
async def test_the_spec_tells_whose_limit_it_was_if_the_batch_is_gone(spec, expected):
    assert await steps_taken(stopped_by(None), **spec) == expected


async def test_a_later_batch_of_the_same_name_is_not_asked():
    assert await steps_taken(stopped_by("Batch", uid="later"), run="r") == STOPPED


async def test_a_stream_ends_at_the_limit_of_its_run():
    options = {"in_flight": 1, "max_waiting": None, "on_error": "raise", "spec": {}}
    stream, reasons = AsyncStream(stopped_by("Run").start, None, range(5), None, **options), []
    with pytest.raises(RollcageError, match="The stream has stopped: no money"):
        async for group in stream:
            reasons.append(group.results[0].reason)
    assert reasons == ["SpendLimit"]


async def test_a_stream_says_what_it_cut():
    kept = {"outcome": "Completed", "trainable": True}
    start = Connection(kept, {"outcome": "Cancelled", "reason": "Straggler"}).start
    options = {"in_flight": 2, "max_waiting": None, "on_error": "raise"}
    spec = {"spare_rollouts_per_task": 1}
    stream = AsyncStream(start, None, ["t", "t"], None, spec=spec, **options)
    wrapped = blocking.Stream(None, stream)
    assert [group.whole async for group in stream] == [True, True]
    assert [(len(each.kept_seconds), len(each.cut_seconds)) for each in stream.cut] == [(1, 1)] * 2
    assert wrapped.cut == stream.cut


def test_the_blocking_client_passes_its_keywords_on(monkeypatch):
    connection = Connection({"outcome": "Completed", "trainable": True, "reward": 1.0})

    async def connect(_):
        return connection

    monkeypatch.setattr(AsyncClient, "_connect", connect)
    monkeypatch.setattr(AsyncClient, "batch", lambda _, *a, **spec: connection.start(*a, **spec))
    with Client() as client:
        taken = [(each, *each.run()) for each in client.steps([["t"]] * 2, prefetch=0, step=5)]
        assert [(group.step, group.rewards) for _, group in taken] == [(5, [1]), (6, [1])]
        with client.stream(["t"], in_flight=1, step=7) as stream:
            assert [group.step for group in stream] == [7]
        assert min(stream.trainer_waited_seconds, taken[0][0].trainer_waited_seconds) > 0


@pytest.mark.parametrize(
    ("trainable", "kept", "is_whole"),
    [("yyn", [0, 1], True), ("nyy", [1, 2], True), ("nny", [0, 2], False)],
)
async def test_a_group_keeps_its_trainable_rollouts(trainable, kept, is_whole):
    verdicts = ({"outcome": "Completed", "trainable": each == "y"} for each in trainable)
    started = await Connection(*verdicts).start(
        ["t"], rollouts_per_task=2, spare_rollouts_per_task=1
    )
    (group,) = [group async for group in started.run()]
    assert ([result.rollout for result in group.results], group.whole) == (kept, is_whole)
    assert [result.rollout for result in group.spares] == list({0, 1, 2} - set(kept))
