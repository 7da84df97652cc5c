"""`client.steps` and streams, over batches whose episodes already have their verdicts."""

import asyncio
from types import SimpleNamespace

import pytest

from rollcage import RollcageError
from rollcage.sdk import blocking
from rollcage.sdk._internal import specs
from rollcage.sdk.outcomes import Result
from rollcage.sdk.training import step
from rollcage.sdk.training.steps import Backlog, steps
from rollcage.sdk.training.stream import AsyncStream


class Connection:
    is_closed = False
    spawn = staticmethod(asyncio.create_task)

    def __init__(self, *verdicts):
        self._verdicts, self.owned = verdicts, {}
        self.episodes = SimpleNamespace(where=lambda *_: map(self._episode, range(len(verdicts))))

    def _episode(self, index):
        metadata = {"uid": str(index), "index": index}
        return {"metadata": metadata, "status": {"phase": "Finished", **self._verdicts[index]}}

    def subscribe(self, *_):
        return lambda: None

    async def patch(self, *_):
        pass

    give_up = patch

    async def start(self, tasks, **spec):
        wanted = specs.batch_spec(tasks, {"image": "i", "command": "true", **spec})
        return step.AsyncStep(self, {"metadata": {"name": "b", "uid": "b"}}, wanted, None)


@pytest.fixture(autouse=True)
def _verdicts_as_they_are(monkeypatch):
    async def roll_out(_, episode, __):
        index = episode["metadata"]["index"]
        return Result.of({"episode": "e", "task": "t", "rollout": index, **episode["status"]})

    monkeypatch.setattr(step, "roll_out", roll_out)
    monkeypatch.setattr(step.rules, "episode_index", lambda episode: episode["metadata"]["index"])


async def three_steps(whose, taken):
    message = f"{whose} has reached its limit of 1 EUR"
    connection = Connection({"outcome": "Cancelled", "reason": "SpendLimit", "message": message})
    async for each in steps(connection, connection.start, [["t"]] * 3, 1, Backlog(0), {}):
        taken += [group.step async for group in each.run()]
    return taken


@pytest.mark.parametrize("whose", ["the run r", "the stage debug"])
async def test_steps_end_at_the_limit_of_their_run_or_stage(whose):
    with pytest.raises(RollcageError, match=f"{whose} has reached its limit"):
        await three_steps(whose, taken := [])
    assert taken == [0]


async def test_steps_go_on_past_the_limit_of_one_batch():
    assert await three_steps("the batch", []) == [0, 1, 2]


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
