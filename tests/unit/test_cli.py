import json

import pytest
import yaml

from rollcage.cli import display, manifests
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
def test_what_a_dry_run_prints_of_an_example_can_be_read_again(read, path):
    shown = manifests.describe(manifests.read(path))
    assert manifests.describe(read(shown)) == shown


@pytest.mark.parametrize("case", BAD_BATCHES)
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


def test_a_dry_run_does_not_print_a_secret(read):
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: sesame}}"
    assert "sesame" not in manifests.describe(read(f"{CLEAN}---\n{secret}"))


def test_a_task_id_is_neither_markup_nor_a_terminal_code(capsys):
    row = dict.fromkeys(
        ["rollout", "outcome", "phase", "reason", "reward", "trainable", "restarts"]
    )
    display.console().print(display.episodes_table([row | {"task": "[/bold]\x1b[2J:smile:\n"}]))
    assert r"[/bold]\x1b[2J:smile:\n" in capsys.readouterr().out
