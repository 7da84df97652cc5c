"""The work queue's delays and back-off, on the virtual clock."""

import asyncio
import itertools

import pytest

from rollcage.kube.client import ApiError, Unavailable
from rollcage.kube.queue import WorkQueue
from tests.support.sim.loop import VirtualLoop

KEY = ("n", "a")


def reconciled(delays, errors=()):
    """When the key was worked on, if it is added with each delay and raises each error in turn."""
    queue, times, errors = WorkQueue("q"), [], iter(errors)

    async def run():
        loop = asyncio.get_running_loop()

        async def reconcile(_):
            times.append(loop.time() - began)
            if error := next(errors, None):
                raise error

        began, working = loop.time(), asyncio.create_task(queue.run(reconcile, 2))
        for delay in delays:
            queue.add(KEY, delay)
        await asyncio.sleep(600)
        working.cancel()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(run())
    return times, queue.errors


@pytest.mark.parametrize("delays", [(5, 2, 9), (2, 5), (5, 0)])
def test_of_several_delays_only_the_shortest_holds(delays):
    assert reconciled(delays)[0] == pytest.approx([min(delays)], abs=0.01)


def test_retries_back_off_to_ten_seconds_with_jitter():
    times, errors = reconciled([0], [Unavailable("down")] * 20)
    waits = [after - before for before, after in itertools.pairwise(times)]
    assert (len(waits), errors) == (20, 20)
    for failures, wait in enumerate(waits):
        longest = min(0.1 * 2**failures, 10)
        assert longest / 2 <= wait <= longest + 0.01
    assert len({round(wait, 2) for wait in waits[-10:]}) > 1


def test_a_success_resets_the_back_off():
    async def run():
        queue, loop, times = WorkQueue("q"), asyncio.get_running_loop(), []

        async def reconcile(key):
            times.append(loop.time())
            if len(times) == 9:
                queue.add(key, 1)
            elif len(times) < 11:
                raise Unavailable("down")

        queue.add(KEY)
        working = asyncio.create_task(queue.run(reconcile, 1))
        await asyncio.sleep(600)
        working.cancel()
        return times

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        *_, failed, retried = runner.run(run())
    assert retried - failed < 0.11


@pytest.mark.parametrize(("status", "errors"), [(404, 0), (409, 0), (500, 1)])
def test_a_stale_cache_is_retried_but_not_counted_as_an_error(status, errors):
    times, counted = reconciled([0], [ApiError(status, "", "no")])
    assert (len(times), counted) == (2, errors)
