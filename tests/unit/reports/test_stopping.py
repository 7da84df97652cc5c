import random

import pytest

from rollcage.reports.analysis.stopping import Rule, Spent, advise


def judged(scores, error=None, **rule):
    spent = ({"cost": 20.0 * n, "gpu_hours": 10.0 * n, "wall_seconds": 60.0 * n} for n in range(99))
    points = [
        {"step": 10 * n, "score": score, "standard_error": error, **next(spent)}
        for n, score in enumerate(scores)
    ]
    return advise({"evaluation": points}, Rule(**rule), "EUR")


@pytest.mark.parametrize(
    ("scores", "error", "reason"),
    [
        ([0.1, 0.1, 0.1, 0.1], None, "TooLittleData"),
        ([0.1, 0.2, 0.3, 0.4, 0.5], None, "Improving"),
        ([0, 0, 0, 0, 0], None, "Plateau"),
        ([0.1, 0.5, 0.5, 0.5, 0.5], None, "Improving"),
        ([0.1, 0.5, 0.5, 0.505, 0.49, 0.5], None, "Plateau"),
        # Small gains add up.
        ([0.5, 0.504, 0.508, 0.512, 0.516, 0.52], None, "Improving"),
        ([0.5, 0.53, 0.49, 0.54, 0.5], 0.05, "Plateau"),
        ([0.5, 0.51, 0.52, 0.53, 0.54], 0.05, "Improving"),
        ([0.5, 0.53, 0.49, 0.47, 0.56], 0.05, "Improving"),
        # One fall is not lasting, and a new best forgives those before it.
        ([0.1, 0.6, 0.6, 0.1, 0.6, 0.6], None, "Plateau"),
        ([0.1, 0.6, 0.1, 0.1, 0.1, 0.7], None, "Improving"),
        ([0.1, 0.6, 0.2, 0.6, 0.1, 0.55], None, "Unstable"),
        ([-9, -2, -5, -6, -8, -9], None, "Unstable"),
    ],
)
def test_the_rule(scores, error, reason):
    advice = judged(scores, error)
    assert advice.reason == reason
    assert advice.should_stop == (reason in ("Plateau", "Unstable"))


def test_the_cost_of_the_last_improvement():
    scores = [0.1, 0.3, 0.3, 0.3, 0.4, 0.4]
    advice = judged(scores)
    assert (advice.decision, advice.improved_step) == ("continue", 40)
    assert (advice.spent_on_it, advice.spent_since) == (Spent(60, 30, 180), Spent(20, 10, 60))
    assert "+0.1 at step 40, took 60.00 EUR and 30 GPU hours" in advice.message
    assert judged(scores, max_cost=60).reason == "Improving"
    assert judged(scores, max_cost=59).reason == "TooCostly"
    assert judged(scores, max_gpu_hours=29).reason == "TooCostly"


def test_an_unknown_metric_names_those_that_there_are():
    assert "No metric is named 'x', only 'evaluation'" in judged([1] * 9, metric="x").message


def test_noise_seldom_hides_a_gain_or_a_plateau():
    draws = random.Random(0)

    def stops(gain):
        runs = ([n * gain + draws.gauss(0.3, 0.02) for n in range(10)] for _ in range(200))
        return sum(judged(scores, 0.02).should_stop for scores in runs) / 200

    assert stops(gain=0.03) < 0.02
    assert stops(gain=0) > 0.7
