import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollcage.api.resources.batch import BatchSpec, BatchStatus
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.rules.batch import indexes
from rollcage.rules.batch import state_machine as rules
from rollcage.rules.batch.episodes import episode_manifest, episode_name
from rollcage.views.objects import Object
from tests.unit.builders import START, batch, episode

BATCH = batch()
TEMPLATE = {"image": "i", "command": ["policy"]}


def named(name):
    return Object(BATCH.json | {"metadata": BATCH.json["metadata"] | {"name": name}})


def batch_spec(tasks=({"id": "a"},), template=None, **fields):
    template = TEMPLATE | (template or {})
    return BatchSpec.model_validate({"tasks": list(tasks), "template": template, **fields})


def test_a_task_overrides_the_template_key_by_key():
    spec = batch_spec(
        [
            {"id": "a", "env": {"B": "task"}, "setup": ["own"], "reward": {"files": {"t": "1"}}},
            {"id": "b", "reward": {"verifier": {"pool": "p", "inputFile": "f"}}},
        ],
        {
            "env": {"A": "shared", "B": "shared"},
            "setup": ["shared", "setup"],
            "reward": {"command": ["grade"], "files": {"g": "2"}, "timeoutSeconds": 5},
        },
    )
    first, second = (episode_manifest(BATCH, spec, index)["spec"] for index in (0, 1))
    assert (first["env"], first["setup"]) == ({"A": "shared", "B": "task"}, ["own"])
    assert first["reward"] == {
        "command": ["grade"],
        "files": {"g": "2", "t": "1"},
        "timeoutSeconds": 5,
    }
    assert EpisodeSpec.model_validate(second).reward.command is None


def test_seeds_follow_the_task_and_not_its_place_or_its_batch():
    def seed(index, name="b", **fields):
        return episode_manifest(named(name), batch_spec(**fields), index)["spec"]["seed"]

    assert seed(0) == seed(0, "other") == seed(1, tasks=[{"id": "z"}, {"id": "a"}])
    assert len({seed(0), seed(0, seed=1), seed(0, step=1), seed(1, rolloutsPerTask=2)}) == 4


def test_the_longest_episode_name_fits_in_a_label():
    spec = batch_spec([{"id": str(n)} for n in range(101)], rolloutsPerTask=990)
    assert len(episode_name(named("x" * 63), spec, spec.episodes - 1)) <= 63


@pytest.mark.parametrize("reward", [1e308, 1.7976931348623157e308])
def test_huge_rewards_have_a_mean(reward):
    done = episode(outcome="Completed", trainable=True, reward=reward)
    episodes = dict.fromkeys(range(3), done)
    plan = rules.decide(batch_spec(rolloutsPerTask=3), BatchStatus(), episodes, START, "")
    assert plan.status.mean_reward == pytest.approx(reward)


@given(st.sets(st.integers(0, 40)))
@settings(derandomize=True)
def test_indexes_round_trip(numbers):
    assert indexes.from_text(indexes.to_text(numbers)) == numbers
