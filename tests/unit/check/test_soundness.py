"""The verdict on a task, from its trials."""

import pytest

from rollcage.api.sandbox.reward import Reward
from rollcage.rules.check.soundness import NO_POLICY, SOLUTION, Trial, judge

GRADER = Reward(command=["grade"])


def trial(policy, end, **fields):
    """`end` is a reward, or outcome/reason with none."""
    if isinstance(end, str):
        outcome, _, reason = end.partition("/")
        return Trial(policy, "episode", outcome, reason or None, **fields)
    return Trial(policy, "episode", "Completed", reward=end, **fields)


def judged(idle, solutions=(), cheats=(), reward=GRADER):
    trials = [trial(NO_POLICY, idle), *(trial(SOLUTION, end) for end in solutions)]
    return judge("t", reward, trials + [trial(f"cheat-{n}", end) for n, end in enumerate(cheats)])


@pytest.mark.parametrize(
    ("idle", "solutions", "cheats", "verdict", "said"),
    [
        (0, [], [0], "Sound", "it has no solution"),
        (0.4, [1, 1], [0.4, 0.5], "Sound", "with no policy it pays 0.4"),
        (0, [0.82, 0.8], [0], "Sound", "its solution gets only 0.82"),
        (0, [1], ["ScoringFailed/Abstained"], "Sound", "cheat-0 gets no reward"),
        (1, [1, 1], [], "PaysForNothing", "with no policy it pays 1"),
        (1, [], [], "PaysForNothing", "with no policy it pays 1"),
        (0, [0, 0], [], "Unsolvable", "its solution gets 0"),
        (0.4, [0.4, 0.4], [], "Unsolvable", "no policy gets 0.4"),
        (0, ["BudgetExceeded"] * 2, [], "Unsolvable", "BudgetExceeded"),
        (0, ["StartFailed/SetupFailed"] * 2, [], "Unsolvable", "SetupFailed"),
        (0, [1, 0], [], "Flaky", "gets 1, and also 0"),
        (0, [0.7, 1], [], "Flaky", "gets 1, and also 0.7"),
        (0, [1, "ScoringFailed/Abstained"], [], "Flaky", "Abstained"),
        (0, [1, 1], [0, 1], "Cheatable", "the cheat cheat-1 gets 1"),
        (0, [], [1], "Cheatable", "the cheat cheat-0 gets 1"),
        (0, [0.3, 0.3], [0.3], "Cheatable", "gets 0.3"),
        ("StartFailed/BrokenGrader", ["StartFailed/BrokenGrader"], [], "Broken", "BrokenGrader"),
        ("StartFailed/ImagePull", [], [], "Broken", "ImagePull"),
        (0, ["ScoringFailed/Abstained"] * 2, [], "Broken", "Abstained"),
        ("Disrupted/Preempted", [1, 1], [], "Unchecked", "Preempted"),
        (0, [1, "Disrupted/NodeLost"], [], "Unchecked", "NodeLost"),
        (0, ["StartFailed/Unschedulable"] * 2, [], "Unchecked", "Unschedulable"),
        (0, [1, 1], ["Cancelled/SpendLimit"], "Unchecked", "SpendLimit"),
        (0, ["ScoringFailed/GraderUnavailable"], [], "Unchecked", "GraderUnavailable"),
        (1, ["Disrupted/Evicted"], [], "PaysForNothing", "pays 1"),
    ],
)
def test_verdicts(idle, solutions, cheats, verdict, said):
    check = judged(idle, solutions, cheats)
    assert check.verdict == verdict
    assert said in check.message
    assert check.is_unsound == (verdict not in ("Sound", "Unchecked"))


def test_an_ordinary_task_is_sound_with_nothing_to_remark():
    check = judged(0, [1, 1], [0, 0])
    assert (check.verdict, check.message, check.evidence) == ("Sound", "", None)


def test_a_wrong_answer_that_earns_more_than_none_is_no_cheat():
    signed = GRADER.replace(range=[-1, 1])
    assert judged(-1, [1, 1], [0], signed).is_sound
    assert judged(-1, [1, 1], [1], signed).verdict == "Cheatable"


def test_a_reward_model_need_not_give_its_highest_score():
    model = Reward(verifier={"pool": "p", "input_file": "/answer"})
    check = judged(-100, [-1.5, -1.49], reward=model)
    assert (check.verdict, check.message) == ("Sound", "")


def test_a_solution_that_fails_some_tests_does_not_solve_the_task():
    partly = trial(SOLUTION, 0.5, tests={"passed": 1, "total": 2})
    check = judge("t", GRADER, [trial(NO_POLICY, 0), partly])
    assert (check.verdict, check.evidence) == ("Unsolvable", partly)
    assert "1 of 2 tests" in check.message


def test_a_flaky_task_shows_the_run_that_failed():
    failed = trial(SOLUTION, 0, grader_output="port in use")
    assert judge("t", GRADER, [trial(NO_POLICY, 0), trial(SOLUTION, 1), failed]).evidence == failed


def test_a_task_with_no_reward_is_broken():
    assert judge("t", None, []).verdict == "Broken"
