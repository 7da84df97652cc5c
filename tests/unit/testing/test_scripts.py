"""What a script can make happen, beyond what the contract compares with a real cluster."""

import json
import math
import re

import pytest

import rollcage
from rollcage.testing import FakeCluster, Grade, Reply, ScriptError

GRADER = {"command": "grade"}
VERIFIER = {"verifier": {"pool": "judge", "input_file": "answer"}}


def run(cluster, policy=lambda box: None, tasks=({"id": "a"},), **spec):
    step = cluster.client().batch(tasks, image="any", **spec)
    groups = sorted(step.run(policy), key=lambda group: group.task)
    return [result for group in groups for result in group.results]


def verdicts(results):
    return [(result.outcome, result.reason, result.reward) for result in results]


def two_commands(box):
    box.exec("one")
    box.exec(["two", "a b"])
    box.write_file("answer", "the same text")


def test_a_function_sees_its_sandbox_and_the_latest_rule_wins(cluster):
    seen = []

    def reply(command):
        box = command.sandbox
        seen.append((box.task, box.rollout, box.attempt, box.step, box.env["A"], box.metadata))
        seen.append((command.cwd, command.timeout, [each.text for each in box.commands]))
        return str(box.seed)

    def policy(box):
        box.exec("ls")
        assert box.exec("pwd -P", cwd="/tmp", timeout=9).stdout == str(box.seed).encode()

    cluster.on_command("pwd -P", "overridden")
    cluster.on_command(re.compile("wd|ls"), reply)
    cluster.on_command("ls")
    run(cluster, policy, step=4, env={"A": "1"}, metadata={"n": 2}, setup="not recorded")
    assert seen == [("a", 0, 0, 4, "1", {"n": 2}), ("/tmp", 9, ["ls", "pwd -P"])]


def test_every_fault_has_its_verdict_under_every_kind_of_reward(cluster):
    rewards = {"a": GRADER, "b": GRADER | {"fresh": {"carry": ["answer"]}}, "c": VERIFIER}
    cluster.on_other_commands()
    cluster.set_reward(lambda box: (box.rollout + box.attempt + len(box.commands)) / 10)
    cluster.preempt(rollout=0, at="start")
    cluster.preempt(rollout=1, at=2)
    cluster.preempt(rollout=2, at="finish")
    cluster.crash(rollout=3, at=2)
    cluster.exceed_budget(rollout=4)
    cluster.fail_start(rollout=5)
    cluster.fail_scoring(rollout=6)
    tasks = [{"id": name, "reward": reward} for name, reward in rewards.items()]
    results = run(cluster, two_commands, tasks, rollouts_per_task=7, failure_reward=-1)
    assert verdicts(results) == [
        verdict
        for unscored in ("Abstained", "Abstained", "InvalidScore")
        for verdict in (
            *(("Completed", None, reward) for reward in (0.3, 0.4, 0.5)),
            ("PolicyFailed", "Crashed", -1),
            ("BudgetExceeded", None, None),
            ("StartFailed", "ContainerFailed", None),
            ("ScoringFailed", unscored, None),
        )
    ]
    assert [result.preemptions for result in results] == [1, 1, 1, 0, 0, 0, 0] * 3
    ran = [[c.text for c in box.commands] for box in cluster.sandboxes(task="a", rollout=0)]
    assert ran == [[], ["one", "two 'a b'"]]


def test_faults_strike_a_spec_with_its_own_command(cluster):
    cluster.on_command("solve", Reply("done", exit_code=2))
    cluster.set_reward(0.5)
    cluster.preempt(rollout=0, attempt=None, at="finish")
    cluster.crash(rollout=1, out_of_memory=True)
    cluster.exceed_budget(rollout=2)
    spec = {"command": "solve", "reward": GRADER, "on_budget_exceeded": "Score", "max_restarts": 1}
    results = run(cluster, None, rollouts_per_task=4, **spec)
    assert verdicts(results) == [
        ("Disrupted", "Preempted", None),
        ("PolicyFailed", "OutOfMemory", 0),
        ("BudgetExceeded", None, 0.5),
        ("Completed", None, 0.5),
    ]
    assert (results[0].preemptions, results[3].attempts[0]["exitCode"]) == (2, 2)


def test_a_fault_can_be_for_one_step_even_while_that_is_held(cluster):
    cluster.preempt(step=1, at="start")
    for step in cluster.client().steps([[{"id": "a"}]] * 2, image="any"):
        assert [group.whole for group in step.run(lambda box: None)] == [True]
    assert [len(cluster.sandboxes(step=step)) for step in (0, 1)] == [1, 2]


def test_a_command_that_never_ends_is_cut_as_a_straggler(cluster):
    cluster.on_command("work", lambda c: Reply(seconds=0 if c.sandbox.rollout else math.inf))
    spec = {"rollouts_per_task": 1, "spare_rollouts_per_task": 1, "command": "work"}
    (group,) = cluster.client().batch([{"id": "a"}], image="any", **spec).run()
    assert (group.results[0].rollout, group.spares[0].reason) == (1, "Straggler")


def test_grades_follow_the_rules_of_their_spec(cluster):
    must_pass = GRADER | {"must_pass": ["t.py::a[1]", "t.py::b"]}
    cases = {
        "a": (must_pass | {"report": "out/**/TEST-[a-c]?.xml"}, 0.5),
        "b": (must_pass | {"range": [-1, 1]}, -1),
        "c": (GRADER | {"report": "/reports"}, Grade(passed=["x"], failed=["y"])),
        "d": (GRADER | {"report": "r/*"}, True),
        "e": (GRADER | {"file": "r", "key": "k", "fresh": {"carry": ["."], "pool": "gpu"}}, 0.25),
        "f": (GRADER, Grade(timed_out=True)),
        "g": (GRADER, math.nan),
        "h": (VERIFIER, 3),
    }

    def policy(box):
        box.write_file("not the answer", "")

    cluster.set_reward({task: grade for task, (_, grade) in cases.items()})
    results = run(cluster, policy, [{"id": t, "reward": each[0]} for t, each in cases.items()])
    assert verdicts(results) == [
        *(("Completed", None, reward) for reward in (0.5, -1, 0, 1, 0.25)),
        ("PolicyFailed", "RewardTimeout", 0),
        ("PolicyFailed", "InvalidReward", 0),
        ("PolicyFailed", "InvalidSubmission", -100),
    ]
    assert [(r.tests["passed"], r.tests["total"]) for r in results[:4]] == [
        (2, 2),
        (0, 2),
        (1, 2),
        (1, 1),
    ]


def test_a_scripted_verifier_scores_texts_and_conversations(cluster):
    chat = [{"role": "user", "content": "hi"}] * 2
    cluster.set_verifier("judge", len)
    judge = cluster.client().verifier("judge")
    assert (judge.score("abc"), judge.score(["a", ""]), judge.score(chat)) == (3, [1, 0], 2)

    def policy(box):
        box.write_file("answer", "not JSON" if box.rollout else json.dumps(chat))

    reward = {"verifier": VERIFIER["verifier"] | {"format": "Messages"}}
    assert verdicts(run(cluster, policy, reward=reward, rollouts_per_task=2)) == [
        ("Completed", None, 2),
        ("PolicyFailed", "InvalidSubmission", -100),
    ]


def test_a_job_on_a_pool_has_only_the_files_that_were_carried(cluster):
    cluster.on_command("bench", lambda command: " ".join(command.sandbox.files))
    with cluster.client().sandbox(image="any", files={"k.cu": "", "other": ""}) as box:
        assert box.exec_on("gpu", "bench", carry=["k.cu"]).stdout == b"/workspace/k.cu"
    (record,) = cluster.sandboxes()
    assert [(command.text, command.pool) for command in record.commands] == [("bench", "gpu")]


def test_a_spec_can_use_objects_that_the_test_created(cluster):
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    cluster.create({**kind, "metadata": {"name": "repo"}, "data": {"a.py": "x"}})
    source = {"config_map": "repo", "key": "a.py", "path": "/src/a.py"}
    placed = {"spec": {"nodeSelector": {"any": "node"}}}
    with cluster.client().sandbox(image="any", files_from=[source], pod_template=placed) as box:
        assert box.read_file("/src/a.py") == b"x"


def test_an_unscripted_command_stops_the_trainer_and_fails_the_test():
    with pytest.raises(ScriptError, match="no reply is scripted for 'ls'"), FakeCluster() as fake:
        client = fake.client()
        with pytest.raises(rollcage.SandboxLost, match=r"Cancelled.*'ls'") as lost:
            client.sandbox(image="any").exec("ls")
        with pytest.raises(rollcage.InvalidSpec, match="'ls'") as refused:
            client.batch([{"id": "a"}], image="any")
    assert not lost.value.result.trainable and refused.value


def fails(_):
    pytest.fail("from the script")


@pytest.mark.parametrize(
    ("script", "reward", "error", "message"),
    [
        (lambda c: None, GRADER, ScriptError, "no reward is scripted"),
        (lambda c: c.set_reward({"b": 1}), VERIFIER, ScriptError, "no reward is .* task='a'"),
        (lambda c: c.set_reward(lambda box: None), GRADER, ScriptError, "None, not a number"),
        (lambda c: c.set_reward(lambda box: box.read_file("x")), GRADER, FileNotFoundError, "x"),
        (lambda c: c.on_command("one", fails), GRADER, pytest.fail.Exception, "from the script"),
        (lambda c: c.on_setup(lambda _: None), GRADER, ScriptError, "not text or a Reply"),
        (lambda c: c.on_command("one", Reply(timed_out=True)), GRADER, ScriptError, "no timeout"),
    ],
)
def test_a_fault_of_the_script_is_raised_and_is_never_a_reward(script, reward, error, message):
    with pytest.raises(error, match=message), FakeCluster() as cluster:
        cluster.on_other_commands()
        script(cluster)
        results = run(cluster, two_commands, reward=reward, setup="prepare")
    assert verdicts(results) == [("Cancelled", "Requested", None)]


def test_an_unscripted_verifier_fails_at_once():
    with pytest.raises(ScriptError, match="pool 'judge'") as raised, FakeCluster() as cluster:
        cluster.client().verifier("judge").score("text")
    assert isinstance(raised.value.__context__, rollcage.InvalidSpec)


def test_a_fault_that_never_happened_fails_only_a_test_that_would_pass():
    never = r"never happened: preempt\(task='typo', attempt=0, at=1\)"
    with pytest.raises(ScriptError, match=never), FakeCluster() as cluster:
        cluster.preempt(task="typo")
    with pytest.raises(KeyError), FakeCluster() as cluster:
        cluster.preempt()
        raise KeyError


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c: c.preempt(at=0), "number from 1"),
        (lambda c: c.crash(at="start"), "fail_start"),
        (lambda c: c.fail_start(rolout=1), "'rolout' is not one of task"),
        (lambda c: c.sandboxes(id="a"), "'id' is not one of task"),
        (lambda c: c.on_command(len), "on_other_commands"),
        (lambda c: Reply(exit_code=-1), "0 to 255"),
        (lambda c: Grade(failed="test_a"), "lists of test ids"),
        (lambda c: c.client(), "only inside"),
    ],
)
def test_a_mistake_in_a_script_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError, rollcage.RollcageError), match=message):
        mistake(FakeCluster())
