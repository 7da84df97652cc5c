import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from rollcage.cli.batches import manifests, run, summary
from rollcage.cli.batches.progress import progress
from rollcage.cli.main import app
from rollcage.cli.results import rows as results
from rollcage.cli.target import Target
from rollcage.errors import RollcageError
from rollcage.local import layout
from tests.support.bad_specs import BAD_BATCHES, batch_with

EXAMPLES = sorted(
    set((layout.checkout() / "manifests").glob("*.yaml"))
    - {layout.checkout() / "manifests" / name for name in ("kind.yaml", "rate-card.yaml")}
)
CLEAN = yaml.safe_dump(batch_with(tasks=[{"id": "é 🎲"}]), allow_unicode=True)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "m.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return manifests.read(tmp_path / "m.yaml")

    return read


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_what_a_dry_run_prints_of_an_example_can_be_read_again(path):
    shown = invoke(f"run {path} --dry-run").stdout
    assert "kind: " in shown and invoke("run - --dry-run", shown).stdout == shown


@pytest.mark.parametrize("case", sorted(BAD_BATCHES.keys() - {"a numeric id"}))
def test_a_bad_batch_is_refused_with_the_name_of_the_field(read, case):
    spec, field = BAD_BATCHES[case]
    with pytest.raises(RollcageError) as refusal:
        read(yaml.safe_dump(batch_with(**spec)))
    assert field in str(refusal.value)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        f"---\n# nothing\n---\n{CLEAN}\n---\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    ],
)
def test_ordinary_ways_of_saving_a_manifest(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "has none of"),
        ("- a", "kind: expected"),
        (CLEAN.replace("RolloutBatch", "rolloutbatch"), "expected RolloutBatch, not"),
        ("# a\n---\n" + CLEAN.replace("image:", "imag:"), r"m.yaml, line 13, is not valid"),
        (CLEAN.replace("  name", "\tname"), "line 4: not YAML: it is indented with a tab"),
        ("[" * 5000, "100 levels|nesting depth"),
        (CLEAN.replace("apiVersion: ", "apiVersion:\xa0"), "line 1 has a no-break space"),
        ("a: &a [*a]", "values at most"),
        ("a: [\nb: c", "line"),
        (CLEAN + "kind: Other\n", "'kind' is repeated"),
        (CLEAN.replace("🎲", "").encode("latin-1"), "not text in UTF-8"),
        (CLEAN.replace("name: step", "name: Step_1"), "metadata.name"),
        (CLEAN.replace("name: step", f"name: {'a' * 64}"), "metadata.name"),
        (yaml.safe_dump(batch_with({"files": {"big": "x" * 2**20}})), "filesFrom"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_file_that_cannot_be_used_says_why(read, saved, cause):
    with pytest.raises(RollcageError, match=cause):
        read(saved)


def test_a_dry_run_does_not_print_a_secret():
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: sesame}}"
    shown = invoke("run - --dry-run", f"{CLEAN}---\n{secret}").stdout
    assert "kind: Secret" in shown and "sesame" not in shown


def test_a_task_id_is_neither_markup_nor_a_terminal_code(capsys):
    row = dict.fromkeys(
        ["rollout", "outcome", "phase", "reason", "reward", "trainable", "restarts"]
    )
    results.show_table([row | {"task": "[/bold]\x1b[2J:smile:\n"}])
    assert r"[/bold]\x1b[2J:smile:\n" in capsys.readouterr().out


def test_progress_says_that_a_batch_is_held(capsys):
    row = {"outcome": None, "reason": None, "phase": "Ready", "preemptions": 0, "message": None}
    with progress() as update:
        update({"metadata": {"name": "b"}, "status": {"phase": "Held", "episodes": 1}}, [row])
    assert "0/1 finished, 1 Ready; held until `rollcage release b`" in capsys.readouterr().err


@pytest.mark.parametrize("spelled", ["7", "007", "1.10", "no", "12:30", "1_000", "0x1F"])
def test_an_id_in_a_manifest_is_what_it_spells(read, spelled):
    [batch] = read(yaml.safe_dump(batch_with()).replace("id: a", f"id: {spelled}"))
    assert batch["spec"]["tasks"] == [{"id": spelled}]


def test_a_numeric_id_in_json_becomes_text(read):
    [batch] = read(json.dumps(batch_with(tasks=[{"id": 7}])))
    assert batch["spec"]["tasks"] == [{"id": "7"}]


def invoke(arguments, stdin=None):
    return CliRunner().invoke(app, shlex.split(arguments), input=stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90", 90), ("45s", 45), ("10m", 600), ("10 min", 600), ("1h30m", 5400), ("1.1h", 3960)],
)
def test_durations(given, seconds):
    shown = invoke(f"run - --budget '{given}' --dry-run -o json", CLEAN).stdout
    assert json.loads(shown)[0]["spec"]["template"]["budgetSeconds"] == seconds


def test_flags_replace_what_the_manifest_says(tmp_path):
    (tmp_path / "t.csv").write_text("name;level\n1;hard\n2;easy\n")
    ran = invoke(
        f"run - --tasks {tmp_path}/t.csv --map id=name --first 1 --name other --image i "
        "--rollouts 8 --parallelism 4 --run r --step 0 --stage s --seed 5 --ttl 2d --dry-run",
        yaml.safe_dump(batch_with(step=9) | {"metadata": {"generateName": "a-"}}),
    )
    batch = yaml.safe_load(ran.stdout)
    assert batch["metadata"] == {"name": "other"}
    assert batch["spec"]["template"]["image"] == "i"
    wanted = {"tasks": [{"id": "1"}], "rolloutsPerTask": 8, "parallelism": 4, "run": "r", "step": 0}
    wanted |= {"stage": "s", "seed": 5, "ttlSecondsAfterFinished": 172800}
    assert {field: batch["spec"][field] for field in wanted} == wanted
    assert "fill no field: 'level'" in ran.stderr


def test_a_flag_is_not_applied_to_one_of_several_batches():
    with pytest.raises(RollcageError, match=r"--step is for one batch or episode.* has 2"):
        invoke("run - --step 1 --dry-run", f"{CLEAN}---\n{CLEAN}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *((f"run - --budget={bad}", "is not a duration") for bad in ("10x", "-5", "1h30", "nan")),
        ("run - --budget 1.5", "whole number"),
        ("run - --budget 0s", "1s or more"),
        ("run - --map id=a", "--tasks"),
        ("run - --tasks -", "not both"),
        ("run - --preset swe-bench", "--tasks"),
        ("run --tasks t", "Give a manifest"),
        ("run - --tasks t --map id", "FIELD=COLUMN"),
        ("results b -n Team_A", "lower-case"),
        ("--context prod demo", "own cluster"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    ran = invoke(arguments)
    assert (ran.exit_code, cause in ran.stderr) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        "run -",
        "results b",
        "logs b",
        "artifacts b f",
        "exec e ls",
        "release b",
        "cancel b",
        "doctor",
        "check -",
        "report r",
    ],
)
def test_the_cluster_can_be_named_before_the_command_or_after_it(command, monkeypatch):
    def refuse(target):
        raise RollcageError(f"{target.kubeconfig} {target.context} {target.namespace}")

    monkeypatch.setattr(Target, "connect", refuse)
    with pytest.raises(RollcageError, match="k c after"):
        invoke(f"--kubeconfig k -n before {command} --context c -n after", CLEAN)


def rollcage(*arguments, stdout=subprocess.PIPE, **env):
    argv = [sys.executable, "-m", "rollcage", *map(str, arguments)]
    return subprocess.run(argv, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | env)


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    ran = rollcage("version", stdout=writing)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (141, b"")


def test_a_mistake_is_one_line_with_no_terminal_codes():
    ran = rollcage("run", "no\x1b[2Jfile")
    assert ran.returncode == 1
    assert ran.stderr == b"error: Cannot read no\\x1b[2Jfile: No such file or directory.\n"


def test_help_in_a_pipe_is_plain_and_imports_nothing_slow():
    ran = rollcage("-h", PYTHONPROFILEIMPORTTIME="1")
    assert ran.stdout.isascii() and b"results" in ran.stdout
    imported = {line.split()[-1] for line in ran.stderr.decode().splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "asyncio", "pydantic", "rich", "yaml"}


def test_a_shell_completes_contexts(tmp_path):
    assert "_ROLLCAGE_COMPLETE=complete_bash" in invoke("completion bash").stdout
    (tmp_path / "config").write_text("contexts: [{name: prod}, {name: staging}]")
    words = {"COMP_WORDS": "rollcage results --context st", "COMP_CWORD": "3"}
    ran = rollcage(_ROLLCAGE_COMPLETE="complete_bash", KUBECONFIG=tmp_path / "config", **words)
    assert ran.stdout.split() == [b"staging"]


def test_the_summary_has_the_cost_and_what_was_cut():
    def row(seconds, is_kept):
        times = {"startedAt": "2026-01-01T00:00:00Z", "endedAt": f"2026-01-01T00:00:{seconds:02}Z"}
        verdict = {"trainable": is_kept, "reason": None if is_kept else "Straggler"}
        return {"task": "a", "attempts": [times] if seconds else [], **verdict}

    total = {"podSeconds": 7200, "cpuSeconds": 9, "cost": 1200}
    usage = {"total": total, "parts": {"useful": {"cost": 900}}, "currency": "EUR"}
    rows = [row(2, True), row(5, True), row(9, False), row(0, False)]
    assert summary.usage_and_stragglers({"usage": usage}, rows) == [
        "Used:        2.00 pod hours, 0.0025 CPU hours",
        "Cost:        1,200.00 EUR, 75% of it useful",
        "Cut:         2 stragglers",
        "  a: 1 cut after 9.0 s; 1 cut before starting; 2 kept, with a mean of 3.5 s",
    ]


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [
        ([("Completed", None), ("Cancelled", "Straggler")], 0),
        ([("Disrupted", "Evicted")], 3),
        ([("Disrupted", "Evicted"), ("Cancelled", "SpendLimit")], 4),
    ],
)
def test_the_exit_status_of_a_run(verdicts, status):
    assert run.exit_status([{"outcome": o, "reason": r} for o, r in verdicts]) == status
