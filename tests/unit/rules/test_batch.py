import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rollcage.api.resources.batch import BatchSpec, BatchStatus
from rollcage.api.resources.episode import EpisodeSpec
from rollcage.rules.batch import indexes
from rollcage.rules.batch import state_machine as rules
from tests.unit.builders import START

BATCH = {
    "apiVersion": "rollcage.dev/v1alpha1",
    "kind": "RolloutBatch",
    "metadata": {
        "name": "b",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "namespace": "n",
        "uid": "abcdef-0",
    },
}
TEMPLATE = {"image": "i", "command": ["policy"]}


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
    first, second = (rules.episode_manifest(BATCH, spec, index)["spec"] for index in (0, 1))
    assert (first["env"], first["setup"]) == ({"A": "shared", "B": "task"}, ["own"])
    assert first["reward"] == {
        "command": ["grade"],
        "files": {"g": "2", "t": "1"},
        "timeoutSeconds": 5,
    }
    assert EpisodeSpec.model_validate(second).reward.command is None


def test_seeds_follow_the_task_and_not_its_place_or_its_batch():
    def seed(index, name="b", **fields):
        batch = BATCH | {"metadata": BATCH["metadata"] | {"name": name}}
        return rules.episode_manifest(batch, batch_spec(**fields), index)["spec"]["seed"]

    assert seed(0) == seed(0, "other") == seed(1, tasks=[{"id": "z"}, {"id": "a"}])
    assert len({seed(0), seed(0, seed=1), seed(0, step=1), seed(1, rolloutsPerTask=2)}) == 4


def test_the_longest_episode_name_fits_in_a_label():
    batch = BATCH | {"metadata": BATCH["metadata"] | {"name": "x" * 63}}
    spec = batch_spec([{"id": str(n)} for n in range(101)], rolloutsPerTask=990)
    assert len(rules.episode_name(batch, spec, spec.episodes - 1)) <= 63


@pytest.mark.parametrize("reward", [1e308, 1.7976931348623157e308])
def test_huge_rewards_have_a_mean(reward):
    done = {"metadata": {}, "status": {"outcome": "Completed", "trainable": True, "reward": reward}}
    episodes = dict.fromkeys(range(3), done)
    plan = rules.decide(batch_spec(rolloutsPerTask=3), BatchStatus(), episodes, START, "")
    assert plan.status.mean_reward == pytest.approx(reward)


@given(st.sets(st.integers(0, 40)))
@settings(derandomize=True)
def test_indexes_round_trip(numbers):
    assert indexes.from_text(indexes.to_text(numbers)) == numbers


class Batch(RuleBasedStateMachine):
    """Episodes finish and are deleted while an operator reconciles, and dies between writes."""

    @initialize(episodes=st.integers(1, 6), parallelism=st.integers(1, 6))
    def create(self, episodes, parallelism):
        self.spec = batch_spec(rolloutsPerTask=episodes, parallelism=parallelism)
        self.status, self.episodes = BatchStatus(), {}
        self.created, self.rewards = [], {}

    @rule(index=st.integers(0, 5), reward=st.none() | st.integers(-2, 2))
    def finish(self, index, reward):
        if (episode := self.episodes.get(index)) and index not in self.rewards:
            self.rewards[index] = reward
            episode["status"] = {"outcome": "Cancelled", "restarts": 1}
            if reward is not None:
                episode["status"] |= {"outcome": "Completed", "trainable": True, "reward": reward}

    @rule(index=st.integers(0, 5))
    def delete(self, index):
        if index in self.episodes:
            self.episodes[index]["metadata"]["deletionTimestamp"] = "now"

    @rule(stores=st.booleans(), creates=st.sets(st.integers(0, 5)), releases=st.booleans())
    def reconcile(self, stores, creates, releases):
        if not self.status.finished_at:
            plan = rules.decide(self.spec, self.status, self.episodes, START, "")
            if stores:
                self.status = BatchStatus.from_stored(plan.status.to_json())
            for index in creates.intersection(plan.create):
                self.created.append(index)
                self.episodes[index] = {"metadata": {}, "status": {}}
        for index in rules.deleted_indexes(self.status) if releases else ():
            self.episodes.pop(index, None)

    @invariant()
    def no_episode_is_created_twice_and_parallelism_holds(self):
        assert len(set(self.created)) == len(self.created)
        assert len(self.created) - len(self.rewards) <= self.spec.parallelism

    def teardown(self):
        if hasattr(self, "spec"):
            for _ in range(self.spec.episodes + 1):
                self.reconcile(True, set(range(6)), True)
                for index in range(6):
                    self.finish(index, 1)
            self.reconcile(True, set(), True)
            numbers = [reward for reward in self.rewards.values() if reward is not None]
            assert self.status.finished == self.status.restarts == self.spec.episodes
            assert self.status.trainable == len(numbers)
            mean = pytest.approx(sum(numbers) / len(numbers), abs=1e-9) if numbers else None
            assert self.status.mean_reward == mean


TestBatch = Batch.TestCase
TestBatch.settings = settings(max_examples=100, derandomize=True, deadline=None)
