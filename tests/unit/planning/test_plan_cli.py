import gzip
import json
import shlex

import pytest
import yaml
from pytest import approx
from typer.testing import CliRunner

from rollcage.cli.main import app
from rollcage.errors import RollcageError
from rollcage.local import layout
from tests.support.bad_specs import batch_with

STEP = "--rollouts 128 --minutes 10 --steps 100"
CARD = "version: 1\ncurrency: EUR\noffers:\n- {name: a, gpuType: 4090, gpuHour: 2}\n"
POOL = """---
apiVersion: rollcage.dev/v1alpha1
kind: GPUVerifierPool
metadata: {name: rm}
spec: {model: m, minReplicas: 2}
"""
SCORED = yaml.safe_dump(
    batch_with(
        {"budgetSeconds": 1800, "reward": {"verifier": {"pool": "rm", "inputFile": "/a"}}},
        rolloutsPerTask=8,
    )
)


def span(minutes):
    return {"createdAt": "2026-01-01T00:00:00Z", "endedAt": f"2026-01-01T00:{minutes:02}:00Z"}


def row(batch, episode, *attempts, outcome="Completed", preemptions=0):
    fields = {"version": 1, "batch": batch, "episode": episode, "attempts": attempts}
    verdict = {"outcome": outcome, "trainable": outcome == "Completed", "preemptions": preemptions}
    return json.dumps(fields | verdict | {"new": "é\u2028"}, ensure_ascii=False) + "\n"


ROWS = (
    row("a", "0", span(10))
    + row("a", "1", span(5), span(20) | {"new": 1}, preemptions=1)
    + row("a", "2", span(25), outcome="Disrupted", preemptions=1)
    + row("b", "0", {"pod": "no-times"})
    + row("b", "1", {"createdAt": "2026-01-01T00:00:00Z"}, outcome=None)
    + row("b", "2", outcome=None)
)


def shown(arguments, stdin=None):
    command = ["plan", *shlex.split(arguments)]
    result = CliRunner().invoke(app, command, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def plan(arguments, stdin=None):
    return json.loads(shown(f"{arguments} -o json", stdin))


def values(made, *names):
    return [made["inputs"][name]["value"] for name in names]


def test_with_no_price_there_are_hours_and_no_money():
    assert "21.33 a step, 2,133 in all" in shown(STEP)
    assert "cost" not in shown(f"{STEP} --gpu-seconds 5 --budget-gpu-hours 9").lower()
    assert (plan(STEP)["gpu_hours"], plan(STEP)["cost"]) == (approx(2133.3333), None)


@pytest.mark.parametrize(
    ("price", "cost"), [("3.20", 6827), ("3.88", 8277), ("4.88", 10411), ("5.29", 11285)]
)
def test_the_cost_at_a_price(price, cost):
    assert round(plan(f"{STEP} --gpu-hour-price {price}")["cost"]) == cost
    assert f"{cost:,}" in shown(f"{STEP} --gpu-hour-price 1 --gpu-hour-price {price}")


@pytest.mark.parametrize("overhead", ["25%", "0.25"])
def test_eight_runs_with_overhead(overhead):
    assert plan(f"--minutes 180 --gpus 4 --runs 8 --overhead {overhead}")["gpu_hours"] == 120


def test_the_example_rate_card():
    card = (layout.checkout() / "manifests/rate-card.yaml").read_text()
    text = shown(f"{STEP} --rates - --trainer-seconds 120 --budget 5000", card)
    assert "3,427 USD on example-large-spot" in text
    assert "against example-large at 7.54 preemptions an hour" in text
    assert "trainer fed: 640" in text
    assert "priced with no preemptions" in text


def test_a_manifest_with_its_pool():
    made = plan("-", SCORED + POOL)
    assert values(made, "rollouts", "minutes", "gpus", "pool_gpus") == [8, 30, 0, 2]
    assert made["gpu_hours"] == 1
    assert plan("- --gpu-seconds 60", SCORED + POOL)["pool_gpus"] == 1
    assert plan("- --pool-gpus 6", SCORED)["gpu_hours"] == 3


@pytest.mark.parametrize(
    "saved",
    [ROWS, ROWS + ROWS, ROWS.replace("\n", "\r\n\n"), ROWS.encode("utf-16"), f"\ufeff{ROWS}" * 2],
    ids=["plain", "twice", "crlf", "utf-16", "joined"],
)
def test_a_measured_run(saved):
    names = ("rollouts", "steps", "minutes", "preemptions_per_hour", "trainable")
    assert values(plan("--measured -", saved), *names) == [3, 2, 15, 2, 0.75]


def test_rows_as_a_list_or_gzipped_measure_the_same():
    as_list = json.dumps([json.loads(line) for line in ROWS.split("\n") if line], indent=2)
    expected = plan("--measured -", ROWS)
    assert plan("--measured -", as_list) == expected
    assert plan("--measured -", gzip.compress(ROWS.encode())) == expected


def test_each_input_says_where_it_came_from(tmp_path):
    (tmp_path / "rows").write_text(ROWS)
    inputs = plan(f"- --measured {tmp_path}/rows --steps 7 --gpus 1", SCORED + POOL)["inputs"]
    assert inputs["rollouts"] == {"value": 8, "source": "manifest: tasks x rolloutsPerTask"}
    assert inputs["minutes"] == {"value": 15, "source": "measured: mean of 2 of 6 episodes"}
    assert inputs["steps"] == {"value": 7, "source": "flag"}
    assert inputs["gpus"] == {"value": 1, "source": "flag"}
    assert inputs["runs"] == {"value": 1, "source": "default"}


def test_names_are_neither_markup_nor_terminal_codes():
    card = CARD.replace("name: a", r'name: "[/b]\e[2J:smile:"')
    text = shown("--minutes 1 --rates - --budget 1 --stage [red]x=1", card)
    assert r"[/b]\x1b[2J:smile:" in text and "[red]x" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ("--minutes nan", "", "--minutes: should be a finite number"),
        ("--minutes 1e300", "", "--minutes: should be less than or equal to 10080"),
        ("--rollouts -1", "", "--rollouts: should be greater than or equal to 1, not -1"),
        ("--gpu-hour-price inf", "", "--gpu-hour-price: should be a finite number"),
        ("--overhead 25", "", "ambiguous"),
        ("--overhead lots", "", "not a share"),
        ("--overhead nan%", "", "--overhead: should be a finite number"),
        ("--memory 512", "", "--memory: '512' is not a usable quantity"),
        ("--cpu 9999", "", "--cpu: 9999 is more than 1024"),
        ("--preemptions-per-hour 100", "", "almost no rollout"),
        ("--budget 1 --stage a=50%", "", "add up to 50%"),
        ("--budget 1 --stage a=50% --stage a=50%", "", "'a' is repeated"),
        ("--stage a=1", "", "needs --budget"),
        ("--offer a", "", "needs --rates"),
        ("- --rates -", "", "Only one input"),
        ("--rates - --gpu-hour-price 1", CARD, "not both"),
        ("--rates - --offer b", CARD, "--offer takes one of 'a'"),
        ("--rates -", "", "must be one document"),
        ("--rates -", CARD.replace("version: 1", "version: 2"), "reads version 1, not 2"),
        ("--rates -", CARD.replace("2}", ".nan}"), "gpuHour: Input should be a finite"),
        ("--rates -", CARD.replace("2}", "-2}"), "gpuHour: Input should be greater"),
        ("--rates -", CARD.replace("2}", "yes}"), "gpuHour: expected a number"),
        ("--rates -", CARD.replace("gpuHour", "gpuhour"), "gpuhour: unknown field"),
        ("--rates -", CARD.replace(", gpuHour: 2", ""), "both gpuType and gpuHour"),
        ("--rates -", CARD + "- {name: a}", "'a' is used 2 times"),
        ("--measured -", "\n", "has no rows"),
        ("--measured -", ROWS + '{"episode"', "line 7: not JSON"),
        ("--measured -", "[1]", "line 1: not an object"),
        ("--measured -", ROWS.encode("utf-16-le"), "byte-order mark"),
        ("--rates -", CARD.replace("name: a", "name: é").encode("cp1252"), "line 4: not text"),
        ("--rates -", CARD.replace("2}", "9" * 5000 + "}"), "is not YAML"),
        ("--measured -", '{"version": 2, "episode": "a"}', "reads version 1, not 2"),
        ("--measured -", row("a", "0", span(1) | {"endedAt": "2020-01-01T00:00:00Z"}), "before"),
        ("--measured -", row("a", "0", outcome="completed"), "outcome: Input should be"),
        ("--measured missing.jsonl", "", "Cannot read missing.jsonl"),
        ("-", SCORED, "not in its manifest"),
        ("-", POOL, "has 0 RolloutBatches"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_its_cause(arguments, stdin, cause):
    with pytest.raises(RollcageError) as refusal:
        shown(f"--minutes 10 {arguments}", stdin)
    assert cause in str(refusal.value)


def test_rows_without_times_need_minutes():
    untimed = row("a", "0", {"pod": "p"})
    with pytest.raises(RollcageError, match="No measured episode"):
        shown("--measured -", untimed)
    assert plan("--measured - --minutes 30", untimed)["gpu_hours"] == 0.5


def test_a_pool_that_runs_the_graders_is_paid_for():
    made = plan(f"{layout.checkout()}/manifests/gpu-kernel.yaml --minutes 30")
    assert (made["pool_gpus"], made["gpu_hours"]) == (1, 0.5)


def test_tasks_that_are_elsewhere_are_not_taken_for_one(tmp_path):
    batch = batch_with()
    del batch["spec"]["tasks"]
    batch["spec"]["tasksFrom"] = {"configMap": "tasks", "key": "tasks.jsonl"}
    (file := tmp_path / "batch.yaml").write_text(yaml.safe_dump(batch))
    with pytest.raises(RollcageError, match=r"tasksFrom.*--rollouts"):
        plan(str(file))
    assert values(plan(f"{file} --rollouts 9"), "rollouts") == [9]
    assert values(plan(f"{file} --measured -", ROWS), "rollouts") == [3]


def with_fields(line, **fields):
    return json.dumps(json.loads(line) | fields) + "\n"


@pytest.mark.parametrize(
    ("tasks", "run", "expected"), [("aa", None, [6, 2]), ("ab", "r", [6, 2]), ("ab", None, [2, 6])]
)
def test_batches_of_one_step_are_counted_once(tasks, run, expected):
    rows = "".join(
        with_fields(row(f"b{n}", str(index), span(1)), step=n // 3, task=task, run=run)
        for n in range(6)
        for index, task in enumerate(tasks)
    )
    assert values(plan("--measured -", rows), "rollouts", "steps") == expected


def test_spare_rollouts_feed_the_trainer_once():
    cut = with_fields(row("b", "spare", span(1), outcome="Cancelled"), reason="Straggler")
    made = plan("--measured - --trainer-seconds 60", row("b", "kept", span(1)) + cut)
    assert (made["trainer"]["sandboxes"], made["trainer"]["busy_share"]) == (2, 1)


def test_work_with_no_gpu_is_priced_as_it_would_be_metered():
    folder = layout.checkout() / "manifests"
    made = plan(f"{folder}/batch.yaml --rates {folder}/rate-card.yaml")
    assert made["offer"] == "example-cpu"
    assert made["inputs"]["gpus"]["source"] == "manifest: the default of resources.gpu"
