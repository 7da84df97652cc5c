"""Tasks end with the code that started them."""

import asyncio

import pytest

from rollcage.concurrency import first_done, map_limited, running


async def test_leaving_the_block_cancels_what_still_runs():
    with running(asyncio.Event().wait(), asyncio.sleep(0, "quick")) as tasks:
        assert (await first_done(tasks)).result() == "quick"
    await asyncio.wait(tasks)
    assert [task.cancelled() for task in tasks] == [True, False]


async def test_calls_stay_within_the_limit_and_results_keep_their_order():
    busy, counts = set(), []

    async def double(number):
        busy.add(number)
        counts.append(len(busy))
        for _ in range(10 - number):
            await asyncio.sleep(0)
        busy.remove(number)
        return number * 2

    assert await map_limited(double, range(6), 2) == [0, 2, 4, 6, 8, 10]
    assert max(counts) == 2


async def test_the_first_failure_is_raised_once_the_other_calls_have_ended():
    ended = []

    async def call(name):
        try:
            if name == "bad":
                raise KeyError(name)
            await asyncio.Event().wait()
        finally:
            ended.append(name)

    with pytest.raises(KeyError, match="bad"):
        await map_limited(call, ["slow", "bad"], 2)
    assert ended == ["bad", "slow"]
