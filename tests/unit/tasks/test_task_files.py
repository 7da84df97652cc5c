"""The sample task files, saved again as people and their programs save them."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from rollcage.api.resources.batch import MAX_TASKS
from rollcage.errors import InvalidSpec
from rollcage.local import layout
from rollcage.sdk._internal.specs import batch_spec
from rollcage.tasks import iter_tasks, read_tasks, source

SAMPLES = layout.checkout() / "manifests/tasks"
CSV, JSONL = ((SAMPLES / name).read_text("utf-8") for name in ("sums.csv", "sums.jsonl"))
ROWS, OBJECTS = list(csv.reader(CSV.splitlines())), [*map(json.loads, JSONL.splitlines())]
COLUMNS = {"files./work/question": "question", "reward.files./tests/answer": "answer"}
TASKS = [
    {
        "id": str(number),
        "env": {"TOPIC": topic},
        "files": {"/work/question": question},
        "reward": {"files": {"/tests/answer": answer}},
    }
    for number, question, answer, topic in [
        (1, "19 + 23", "42", "adding"),
        (2, "6 * (2 + 5)", "42", "brackets, then times"),
        (3, "100 - 1", "99", "вычитание"),
        (4, "7 / 2", "3.5", "割り算"),
    ]
]


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def as_parquet(rows, schema=None):
    parquet.write_table(pyarrow.Table.from_pylist(rows, schema), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, columns=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(tmp_path / name, columns, **options)

    return read


LAYOUTS = {
    "sample.csv": CSV,
    "semicolons.csv": as_csv(ROWS, delimiter=";", lineterminator="\n"),
    "tabs.tsv": as_csv(ROWS, delimiter="\t", lineterminator="\n"),
    "sample.jsonl": JSONL,
    "indented.json": json.dumps(OBJECTS, indent=2),
    "documents.yaml": yaml.safe_dump_all(OBJECTS, allow_unicode=True),
}
WAYS = {
    "as it is": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big end first": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "no last line end": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
}
OTHERS = {
    "quoted.csv": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "excel.csv": "sep=;\n" + as_csv([[*row, ""] for row in ROWS], delimiter=";") + ";;;;\n",
    "padded.csv": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "reversed.csv": as_csv(row[::-1] for row in ROWS),
    "pandas-index.csv": as_csv([number or "", *row] for number, row in enumerate(ROWS)),
    "HEADINGS.CSV": as_csv([[f"{name.upper()} " for name in ROWS[0]], *ROWS[1:]]),
    "lines.json": JSONL,
    "list.jsonl": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"version": 2, "tasks": OBJECTS}),
    "joined.jsonl": "".join(f"\ufeff{line}\n" for line in JSONL.splitlines()),
    "float-ids.json": json.dumps([row | {"id": float(row["id"])} for row in OBJECTS]),
    "humaneval.jsonl": JSONL.replace('"id"', '"task_id"'),
    "list.yaml": yaml.safe_dump(OBJECTS),
    "wrapped.yaml": yaml.safe_dump({"tasks": OBJECTS}),
    "sample.parquet": as_parquet([row | {"answer": str(row["answer"])} for row in OBJECTS]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", LAYOUTS)
def test_ordinary_ways_of_saving_give_the_same_tasks(read, name, way):
    saved = WAYS[way](LAYOUTS[name])
    assert read(name, saved, COLUMNS) == read("no-suffix", saved, COLUMNS) == TASKS


@pytest.mark.parametrize("name", OTHERS)
def test_other_programs_layouts_give_the_same_tasks(read, name):
    assert read(name, OTHERS[name], COLUMNS) == TASKS


TITLES = [
    "Sums\n",
    "Sums, for March\n\n",
    '"Sums" for March; draft\n',
    "Sums{s}{s}{s}\n{s}{s}{s}\n",
    "# Exported today, by us, from a sheet, as CSV\n",
    "Question\n",
    "Exported by{s}Ada\nID{s}7\nRows{s}4\n",
    "Task{s}Input{s}Expected{s}Other\n\n",
    "Task{s}{s}Grading{s}\n",
    "\n\nSums\nSecond term\n\n\n",
]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", TITLES)
def test_lines_above_the_header_are_skipped(read, title, separator):
    saved = title.format(s=separator) + as_csv(ROWS, delimiter=separator)
    assert read("t.csv", saved, COLUMNS) == read("no-suffix", saved, COLUMNS) == TASKS


@pytest.mark.parametrize(
    ("saved", "columns", "task"),
    [
        ("My tasks\nid\n0\n", {}, {}),
        ("id,a;b\n0,2;3\n", {}, {}),
        ("Sums\nName,A\n0,x\n", {"id": "name", "env.A": "{a}!"}, {"env": {"A": "x!"}}),
        ("Sums\nimage;kind\nsetup;command\n", {"id": "#"}, {"image": "setup"}),
        ("Sums, March\n\nq\nx\n", {"id": "#", "env.A": "q?"}, {"env": {"A": "x"}}),
    ],
)
def test_the_header_is_the_row_that_names_the_needed_columns(read, saved, columns, task):
    assert read("t.csv", saved, columns) == [{"id": "0"} | task]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["é", "£5", "割", "я", "🎲", "# coding: latin-1 é", "a\0"])
def test_a_short_file_is_not_misread(read, text, encoding):
    [task] = read("t.csv", f"id,files.f\n1,{text}".encode(encoding))
    assert task["files"] == {"f": text}


def test_the_sdk_takes_them_as_they_are():
    spec = batch_spec(
        read_tasks(SAMPLES / "sums.csv", COLUMNS), {"image": "i", "reward": {"command": "true"}}
    )
    assert spec.to_json()["tasks"] == TASKS


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.text("a ,;\t|\"'\\\n\u2028\x85é🎲[{#=", min_size=1, max_size=12), st.sampled_from(",;\t|")
)
def test_a_files_text_arrives_unchanged(tmp_path_factory, text, separator):
    file = tmp_path_factory.getbasetemp() / "unchanged"
    row = {"id": "a", "text": text}
    for saved in (
        as_csv([row, row.values()], delimiter=separator),
        json.dumps(row, ensure_ascii=False),
    ):
        file.write_bytes(saved.encode())
        assert read_tasks(file, {"files.f": "text"}) == [{"id": "a", "files": {"f": text}}]


def test_mapping_nested_columns_templates_and_row_numbers(read):
    row = {"repo": "a", "chat": [{"content": "hi"}], "truth": {"n": 3}, "reward": 0.5, "image": 1}
    columns = {
        "id": "#",
        "image": "tasks/{repo}:{truth.n}",
        "reward": "",
        "env.FIRST": "chat.0.content",
        "env.HINT": "hint?",
        "files./chat.json": "chat",
    }
    notes = []
    assert read("t.jsonl", json.dumps(row), columns, note=notes.append) == [
        {
            "id": "0",
            "image": "tasks/a:3",
            "env": {"FIRST": "hi"},
            "files": {"/chat.json": '[{"content": "hi"}]'},
        }
    ]
    assert notes[0].endswith("fill no field: 'reward', 'image'.")


def test_cells_hold_commands_and_objects_and_empty_ones_leave_the_template(read):
    rows = [
        ["id", "command", "setup", "env", "reward.timeout_seconds"],
        ["007", '["python", "a.py"]', "[ -f a ] || touch a", "{'N': 1}", "30"],
        ["1.10", "", "", "", ""],
    ]
    assert read("t.csv", as_csv(rows)) == [
        {
            "id": "007",
            "command": ["python", "a.py"],
            "setup": ["$SHELL", "-c", "[ -f a ] || touch a"],
            "env": {"N": "1"},
            "reward": {"timeoutSeconds": 30},
        },
        {"id": "1.10"},
    ]


def test_yaml_keeps_the_spelling_of_what_becomes_text(read):
    saved = "id: 010\nenv: {A: 1.10, B: no}\ncommand: [chmod, 0755]\n"
    saved += "files: {f: {text: a, mode: 0755}}"
    [task] = read("t.yaml", saved)
    assert (task["id"], task["env"]) == ("010", {"A": "1.10", "B": "no"})
    assert (task["command"], task["files"]["f"]["mode"]) == (["chmod", "0755"], 0o755)


def test_parquets_maps_nulls_and_bytes(read):
    text = pyarrow.string()
    schema = {"id": pyarrow.int64(), "env": pyarrow.map_(text, text), "files.f": pyarrow.binary()}
    rows = [{"id": 2**60, "env": [("A", "1")], "files.f": b"\xff"}, {"id": 2, "env": []}]
    assert read("t.parquet", as_parquet(rows, pyarrow.schema(schema))) == [
        {"id": str(2**60), "env": {"A": "1"}, "files": {"f": {"base64": "/w=="}}},
        {"id": "2"},
    ]


REFUSED = {
    "empty.csv": ("", " has no tasks"),
    "header.csv": ("id,a\n", " has no tasks"),
    "sorted.csv": ("1,x\nid,a\nz,y\n", ", line 1: this could be a title or a task"),
    "sorted-ids.csv": ("1\n2\nid\nz\n", ", line 2: this could be a title or a task"),
    "joined.csv": ("id,a\n1,x\nid,a\n2,y\n", ", line 3: this repeats the header on line 1"),
    "titled.csv": ("Sums\nid,a\n1,x,y\n", ", line 3: it has 3 cells, and the header on line 2"),
    "titled-no-id.csv": (
        "Sums\nname,a\n1,2\n",
        ", line 3: which column is the id? There are 'name'",
    ),
    "short.csv": ('id,a\n1,"x\ny"\n2\n', ", line 4: it has 1 cells"),
    "quote.csv": ('id,a\n1,"x\n2,y\n', ", line 2: not CSV"),
    "either.csv": ("id,a;id\n1,2;3\n", ", line 1: columns could be separated by ',' or by ';'"),
    "twice.csv": ("id,a,a\n1,2,3\n", ", line 1: 2 columns are named 'a'"),
    "total.csv": ("id,a,n\n1,x,2\nTotal,,2\n", ", line 3: this looks like a row of totals"),
    "no-id.csv": ("name,a\n1,2\n", ", line 2: which column is the id? There are 'name', 'a'"),
    "empty-id.csv": ("id,a\n ,2\n", ", line 2: its id is empty"),
    "latin.csv": ("id\na\né\n".encode("latin-1"), ", line 3: not text in UTF-8"),
    "short-latin.csv": ("id\néa\n".encode("cp1252"), ", line 2: not text in UTF-8"),
    "unmarked.csv": (
        "\nid\na\n".encode("utf-16-le"),
        ", line 1: not text in UTF-8, or in UTF-16 with",
    ),
    "wide.csv": ("id\na\n".encode("utf-32"), ", line 1: not text in UTF-8"),
    "book.xlsx": (b"PK\x03\x04\x14\x00", ", line 1: not text in UTF-8"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\n", " is a Git LFS pointer"),
    "same.jsonl": ('{"id": 1}\n\n{"id": "1"}', ", line 3: the id '1' is also that of line 1"),
    "cut.jsonl": ('{"id": 1}\n{"id": 2\n{"id": 3}', ", line 2: not JSON"),
    "key.jsonl": ('{"id": 1, "id": 2}', ", line 1: 'id' is repeated"),
    "arrays.jsonl": ('["a", "b"]\n["c", "d"]', ", line 2: more follows the list"),
    "float.jsonl": ('{"id": 1.10}', ", line 1: the id 1.1 is a number that may have lost"),
    "deep.jsonl": ("[" * 100_000, ", line 1: maximum recursion"),
    "large.jsonl": (json.dumps({"id": 1, "files.f": "x" * 2**20}), ", line 1: this task has"),
    "cut.json": ('[\n{"id": 1},\n', ", line 1: this list is never closed"),
    "field.json": ('[{"id": 1},\n{"id": 2, "reward": {"a": 1}}]', ", line 2: reward.a: unknown"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-20], " is a damaged gzip file"),
    "field.yaml": ("- id: a\n- id: b\n  image: [c]\n", ", line 2: image:"),
    "cut.parquet": (OTHERS["sample.parquet"][:-20], " cannot be read as Parquet"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_wrong_or_ambiguous_is_refused_with_file_line_and_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(InvalidSpec) as refusal:
        read(name, content)
    assert name + cause in str(refusal.value)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"prompt": "question"}, "'prompt' is not a field of a task"),
        ({"env.A": "questoin"}, "line 1: it has no 'questoin'. There are 'id', 'question'"),
        ({"env.A": "question"}, "line 2: 'question' has no value"),
    ],
)
def test_a_mapping_that_does_not_fit_is_refused(read, columns, cause):
    with pytest.raises(InvalidSpec, match=cause):
        read("t.jsonl", '{"id": 1, "question": "a"}\n{"id": 2, "question": null}', columns)


def test_an_empty_cell_is_not_silently_an_empty_answer(read):
    with pytest.raises(InvalidSpec, match="line 2: 'answer' is empty"):
        read("t.csv", "id,answer\n1,", {"env.A": "answer"})
    found = read("t.csv", "id,answer\n1,", {"env.A": "answer?", "env.B": "{answer}"})
    assert found == [{"id": "1", "env": {"B": ""}}]


def test_the_limits(read, tmp_path, monkeypatch):
    many = "id\n" + "".join(f"{number}\n" for number in range(MAX_TASKS + 1))
    with pytest.raises(InvalidSpec, match="line 10002: a batch may have 10,000 tasks"):
        read("t.csv", many)
    assert read("t.csv", many, first=2) == [{"id": "0"}, {"id": "1"}]
    assert sum(1 for _ in iter_tasks(tmp_path / "t.csv")) == MAX_TASKS + 1
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InvalidSpec, match="has more than 1 MiB"):
        read("t.csv.gz", gzip.compress(b"\n" * (2 << 20)))


@pytest.mark.parametrize("column", ["id", "ID", "task_id", "instance_id"])
@pytest.mark.parametrize("name", ["one.jsonl", "one.yaml"])
def test_one_row_with_a_list_named_data_is_one_task(read, name, column):
    assert read(name, json.dumps({column: "x", "data": [1, 2, 3]})) == [{"id": "x"}]


def test_cells_fill_named_tests_resources_metadata_and_the_solution(read):
    row = {
        "id": "a",
        "solution": "make fix",
        "metadata.command": " [1] ",
        "resources.memory": "2Gi",
        "Budget Seconds": "90",
        "reward.must_pass": '["a b", "c"]',
        "reward.report": "/out/*.xml",
        "reward.file": "/out/r.json",
        "reward.key": "score",
        "reward.range": "[-1, 5]",
    }
    reward = {"mustPass": ["a b", "c"], "report": "/out/*.xml", "file": "/out/r.json"}
    task = {
        "id": "a",
        "solution": ["$SHELL", "-c", "make fix"],
        "metadata": {"command": " [1] "},
        "resources": {"memory": "2Gi"},
        "budgetSeconds": 90,
        "reward": reward | {"key": "score", "range": [-1, 5]},
    }
    assert read("t.csv", as_csv([row, row.values()])) == [task]
    assert read("t.jsonl", json.dumps(task)) == [task]


@pytest.mark.parametrize(
    "own",
    [
        {"solution": "x = 4"},
        {"solution": ["x = 4"]},
        {"metadata": {"answer": 4}},
        {"metadata.answer": 4},
        {"resources": {"book": "Algebra"}},
    ],
    ids=str,
)
def test_a_data_sets_own_solution_or_metadata_is_not_the_tasks(read, own):
    notes, row = [], json.dumps({"task_id": 1, "problem": "2x = 8"} | own)
    tasks = read("t.jsonl", row, {"files./q": "problem"}, note=notes.append)
    assert tasks == [{"id": "1", "files": {"/q": "2x = 8"}}]
    assert notes[0].endswith("map {0}={0}.".format(*own))


def test_text_under_the_name_of_an_object_is_not_the_tasks(read):
    assert read("t.csv", "id,metadata,resources\na,from 2019,a book\n") == [{"id": "a"}]


def test_a_data_sets_columns_can_be_mapped_to_the_solution_and_metadata(read):
    row = {"id": "a", "tags": ["x", 1], "solution": "make fix", "metadata": '{"level": 2}'}
    columns = {"solution": "solution", "metadata": "metadata", "metadata.tags": "tags"}
    [task] = read("t.jsonl", json.dumps(row), columns)
    assert (task["solution"][-1], task["metadata"]) == ("make fix", {"level": 2, "tags": ["x", 1]})


@pytest.mark.parametrize("cell", ["a b", "['a' 'b']", "[1]"])
def test_named_tests_are_not_guessed(read, cell):
    with pytest.raises(InvalidSpec, match=r"line 2: reward\.mustPass must be a list"):
        read("t.csv", f"id,reward.mustPass\na,{cell}\n")
