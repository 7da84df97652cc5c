import functools
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollcage import ExecResult, InvalidSpec, LimitExceeded
from rollcage.api.resources.episode import Attempt
from rollcage.api.sandbox.checkpoints import Checkpoint
from rollcage.results import checkpoints
from rollcage.results.checkpoint_format import Damaged, unseal
from rollcage.rules.episode.checkpoints import with_losses
from rollcage.sdk.sandbox import state
from rollcage.views.objects import Object
from tests.support.sim import simulated
from tests.unit.builders import START, at

EPISODE = Object({"metadata": {"name": "e", "uid": "u", "creationTimestamp": START.isoformat()}})
# As a release wrote it. It must open in every later one.
VERSION_1 = (
    b'{"version":1,"attempt":0,"number":0,"seconds":1.5,"paths":["/w"],"exclude":[],'
    b'"stateBytes":5}\nstatefiles'
) + bytes.fromhex("9d4028f3132a96cf39980b6fde9c3e73a54aac85b90cdd684303c8df614d7539")


class Store(dict):
    puts = 0

    async def put(self, key, content):
        content.seek(0)
        self[key], self.puts = content.read(), self.puts + 1

    async def save(self, key, into):
        return key in self and into.write(self[key]) >= 0


def saver():
    return checkpoints.Saver(EPISODE, 0, Checkpoint(paths=["/w"]))


async def newest(store):
    for _, opened in await checkpoints.whole(store, EPISODE, 0, lambda _: None):
        opened.archive.seek(0)
        return opened.state, opened.archive.read()
    return None


async def test_the_stored_format_is_version_1():
    await saver().save(store := Store(), io.BytesIO(b"files"), b"state", 1.5)
    assert list(store.values()) == [VERSION_1]
    assert await newest(store) == (b"state", b"files")


def test_any_cut_or_changed_byte_is_noticed():
    for n, byte in enumerate(VERSION_1):
        for broken in (VERSION_1[:n], VERSION_1[:n] + bytes([byte ^ 1]) + VERSION_1[n + 1 :]):
            with pytest.raises(Damaged):
                unseal(io.BytesIO(broken))


async def test_a_write_never_replaces_the_last_whole_one_even_after_a_failover():
    store = Store()
    for number in b"123":
        await saver().save(store, io.BytesIO(bytes([number])), bytes([number]), 0)
    assert await newest(store) == (b"3", b"3")
    last, before = store
    store[last] = store[last][:-1]
    assert await newest(store) == (b"2", b"2")
    await saver().save(store, io.BytesIO(b"4"), b"4", 0)
    store[last] = b""
    assert await newest(store) == (b"2", b"2")
    store[before] = b""
    assert await newest(store) is None


async def test_nothing_is_written_if_nothing_changed():
    store, one = Store(), saver()
    for files, said in [(b"f", b"s"), (b"f", b"s"), (b"f", b"t"), (b"g", b"t"), (b"g", b"t")]:
        await one.save(store, io.BytesIO(files), said, 0)
    assert store.puts == 3


@pytest.mark.parametrize(
    ("runs", "lost"),
    [
        ([(None, 10), (None, None)], [10]),
        ([(None, 10), (8, 5), (12, None)], [2, 1]),
        # The second's own checkpoints were damaged, and so was the first's last.
        ([(None, 10), (8, 5), (4, None)], [6, 5]),
        ([(None, 10), (None, 0), (8, None)], [2, None]),
        ([(None, 10), (8, 5)], [2, 5]),
    ],
)
def test_lost_seconds(runs, lost):
    def attempt(resumed, ran):
        ended = {} if ran is None else {"outcome": "Disrupted", "ended_at": at(ran)}
        started = None if ran == 0 else START
        return Attempt(pod="p", resumed_seconds=resumed, started_at=started, **ended)

    counted = with_losses([attempt(*run) for run in runs])
    assert [each.lost_seconds for each in counted if each.outcome] == lost


leaves = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.just("$")
results = st.builds(ExecResult, st.integers(0, 255), st.binary(), st.binary())
states = st.recursive(
    leaves | results,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner),
    max_leaves=10,
)


@given(states)
@settings(derandomize=True, deadline=None)
def test_a_state_comes_back_as_it_was(value):
    assert state.decode(state.encode(value)) == value


def test_a_state_that_cannot_be_saved_says_why():
    with pytest.raises(InvalidSpec, match="a set cannot be saved"):
        state.encode({"seen": set()})


def test_what_a_model_can_cause_is_a_limit_and_no_mistake():
    for value in (functools.reduce(lambda inner, _: [inner], range(2000), []), 10**5000):
        with pytest.raises(LimitExceeded):
            state.encode(value)


@simulated
async def test_a_fork_whose_source_is_gone_says_what_to_set(sim):
    status = await sim.verdict(await sim.episode("true", startFrom={"episode": "source"}))
    assert (status["outcome"], status["reason"]) == ("StartFailed", "RestoreFailed")
    assert re.search("no episode source.*ttl_seconds_after_finished", status["message"])
