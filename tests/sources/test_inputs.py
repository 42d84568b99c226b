import gzip
import json
import re
from pathlib import Path

import pytest
from arro3 import io
from arro3.core import Array, DataType, Table

from spanscore import BadInput
from spanscore.sources.inputs import Inputs
from tests.support.daemon import answer
from tests.support.otlp import as_json, make_request

DATASETS = Path(__file__).parents[1] / "data" / "datasets"
CLEAN = 'id,output\n1,007\n2,NA\n3,=1+1\n4,\n5,"a, b; ""c""\nd"\n'
CELLS = [("1", "007"), ("2", "NA"), ("3", "=1+1"), ("4", None), ("5", 'a, b; "c"\nd')]
OBJECTS = [{"id": key, "output": output} for key, output in CELLS]
LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)


def rows_of(data):
    return [row for batch in Inputs(data).batches() for row in batch.rows]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("bom.CSV", "\ufeff" + CLEAN),
        ("crlf.csv", CLEAN.replace("\n", "\r\n")),
        ("semicolons.csv", re.sub(r"(?m)^(\w+),", r"\1;", CLEAN)),
        ("tabs.tsv", re.sub(r"(?m)^(\w+),", "\\1\t", CLEAN)),
        ("empty-rows.csv", "\n,\n" + CLEAN.replace("2,NA", "\n,\n2,NA") + "\n\n"),
        ("header.csv", CLEAN.replace("id,output", "ID, Output ")),
        ("spaced.csv", re.sub(r"(?m)^(\w+),", r"\1, ", CLEAN)),
        ("trailing.csv", CLEAN.replace("1,007", "1,007,,")),
        ("clean.jsonl", LINES),
        ("untidy.jsonl", "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n").replace("output", "OUTPUT")),
        ("list.json", "\ufeff" + json.dumps(OBJECTS, indent=2)),
        ("lines.json", LINES),
        ("title.csv", "Results\n" + CLEAN),
        ("padded-title.csv", "Results, May;\n;\nby Ann;\n" + re.sub(r"(?m)^(\w+),", r"\1;", CLEAN)),
        ("sep.csv", "\ufeffsep=|\r\n" + re.sub(r"(?m)^(\w+),", r"\1|", CLEAN)),
        ("clean.csv.gz", gzip.compress(CLEAN.encode())),
        ("clean.JSONL.gz", gzip.compress(LINES.encode())),
        ("nan.json", json.dumps(OBJECTS).replace("null", "NaN")),
        ("columns.json", json.dumps({c: dict(enumerate(row[c] for row in OBJECTS)) for c in OBJECTS[0]})),
        ("index.json", json.dumps(dict(enumerate(OBJECTS)))),
        ("split.json", json.dumps({"columns": ["id", "output"], "index": [*range(5)], "data": CELLS})),
        ("lists.json", json.dumps({column: [row[column] for row in OBJECTS] for column in OBJECTS[0]})),
        ("wrapped.json", json.dumps({"schema": {"fields": []}, "data": OBJECTS})),
    ],
    ids=lambda value: str(value)[:16],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name, content):
    rows = rows_of(saved(tmp_path, name, content))
    assert [(row.field("id"), row.field("output")) for row in rows] == CELLS
    assert [row.target() for row in rows] == [row.target() for row in rows_of(OBJECTS)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Results\n1,2\n", r"a.csv:2: .* if line 1 is a title"),
        ("a.csv", "output\nHello, world\nBye, now\n", r"a.csv:2: .* in double quotes"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "the compressed data ends early"),
        ("a.csv", CLEAN + "6,x,y\n", r"a.csv:8: 3 cells, but the header on line 1 has 2"),
        ("a.csv", CLEAN + "6\n", r"a.csv:8: 1 cell, but"),
        ("a.csv", CLEAN + '6,"open\n7,x\n', r"a.csv:8: not valid CSV"),
        ("a.csv", "a,a\n1,2\n", r"a.csv:1: two columns are named 'a'"),
        ("a.csv", "id,output\n", r"a.csv has no rows"),
        ("a.csv", "output\nGröße\n".encode("cp1252"), "save it as UTF-8"),
        ("a.csv", CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.jsonl", LINES + '{"id": \n', r"a.jsonl:6: not valid JSON"),
        ("a.jsonl", LINES + "[1]\n", r"a.jsonl:6: it is not an object"),
        ("a.jsonl", '{"a":' * 5000 + "1" + "}" * 5000, "nests too deeply"),
        ("a.json", '{"input": "q", "output": "a"}', "not a list of rows"),
        ("a.json", '[{"a": 1}, {"a": 2}, {"a"', "not valid JSON"),
        ("a.json", '["a"]', "row 1 is not an object"),
        ("a.parquet", "not parquet", "not readable as Parquet"),
        ("a.xlsx", "PK", "not readable as a spreadsheet"),
        ("a.docx", "PK", "a dataset whose name ends in"),
        ("a.json", '[{"a": 1},\n{"a": 2}\n{"a": 3}]', "a.json:3: not valid JSON"),
        ("a.pb", make_request([answer()])[:-9], "a.pb: .*ends early"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_file_gets_a_message_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(BadInput, match=message):
        rows_of(saved(tmp_path, name, content))


def test_a_name_that_two_columns_could_mean_is_refused():
    (row,) = rows_of([{"Output": "a", "OUTPUT": "b"}])
    assert row.field("Output") == "a"
    with pytest.raises(BadInput, match="could mean the column 'Output' or 'OUTPUT'"):
        row.field("output")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("book.xlsx", [("a", "Café ok"), ("b", "two\nlines")]),
        ("chat.jsonl", [("hi", "Hello there"), ("2+2", "4")]),
        ("hfdir", [(None, "a")]),
        ("langsmith_exp.csv", [("q", "Paris")]),
        ("nan.json", [(None, "1")]),
        ("phoenix_spans.parquet", [("hi", "Hello there")]),
        ("quotes.tsv", [("a", '"Hello" she said'), ("b", '"Quoted whole"'), ("c", "fine")]),
        ("rows.jsonl.gz", [("a", "Café ok"), ("b", "two\nlines")]),
        ("sep.csv", [("a", "b")]),
    ],
)
def test_each_sample_gives_its_questions_and_answers(name, expected):
    assert [(row.field("input"), row.field("output")) for row in rows_of(DATASETS / name)] == expected


def test_a_workbook_reads_as_its_csv_would_and_names_its_other_sheets():
    inputs = Inputs(DATASETS / "titled.xlsx")
    assert [row.cells for batch in inputs.batches() for row in batch.rows] == [
        {"id": "1", "output": "007", "day": "2027-01-02", "ok": "TRUE"},
        {"id": "2", "output": "0.3", "day": None, "ok": "FALSE"},
    ]
    assert inputs.passed_over == {"other sheets (Notes)": 1}


@pytest.mark.parametrize(
    "text", [",output\na,b\n", "kind,text\ninput,hello\n", 'q,a\nx,"\nid,input,output\n"\n']
)
def test_a_header_is_not_taken_for_a_title(tmp_path, text):
    (row,) = rows_of(saved(tmp_path, "a.csv", text))
    assert ",".join(row.cells) == text.partition("\n")[0].lstrip(",")


def test_json_values_may_be_larger_than_what_is_read_at_once(tmp_path):
    objects = [{"output": "é\\" * size, "n": -1.5e-7, "ok": True} for size in (*range(900), 400_000)]
    assert [row.cells for row in rows_of(saved(tmp_path, "a.json", json.dumps(objects)))] == objects


def test_parquet_and_arrow_values_become_plain():
    for data in (DATASETS / "types.parquet", io.read_parquet(DATASETS / "types.parquet").read_all()):
        (row,) = rows_of(data)
        assert row.cells == {
            "when": "2027-01-02 09:30:00.000000001",
            "zoned": "2027-01-02 10:30:00.000+0100",
            "day": "2027-01-02",
            "took": "PT1.5S",
            "price": "1.50",
            "gap": None,
            "tags": ["a"],
            "kind": "x",
            "maps": [{"m": {"a": 1}, "e": {}}],
            "uuid": "00000000-0000-0000-0000-000000000005",
            "raw": "/w==",
        }


@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "gzip(6)", "brotli(4)", "lz4_raw", "zstd(3)"])
def test_parquet_may_have_any_codec(tmp_path, codec):
    texts = [str(n) for n in range(700)]
    table = Table.from_pydict({"output": Array(texts, DataType.string())})
    io.write_parquet(table, tmp_path / "a.parquet", compression=codec)
    assert [row.field("output") for row in rows_of(tmp_path / "a.parquet")] == texts


def test_a_folder_that_hugging_face_saved_gives_only_its_rows(tmp_path):
    table = Table.from_pydict({"output": Array(["a"], DataType.string())})
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        io.write_ipc_stream(table, tmp_path / name)
    for name in ("state.json", "dataset_info.json"):
        saved(tmp_path, name, '{"features": {"output": {"dtype": "string"}}}')
    assert [row.cells for row in rows_of(tmp_path)] == [{"output": "a"}]


def test_a_folder_of_spans_names_the_files_that_it_passed_over(tmp_path):
    saved(tmp_path, "1.pb", make_request([answer()]))
    saved(tmp_path, "2.jsonl", as_json(make_request([answer()])) + b"\n" + as_json(make_request([answer()])))
    saved(tmp_path, "notes.json", '[{"about": "spans"}]')
    inputs = Inputs(tmp_path)
    assert sum(len(group.spans) for batch in inputs.batches() for group in batch.groups) == 3
    assert inputs.passed_over == {"other files (notes.json)": 1}


def test_spans_and_rows_do_not_mix(tmp_path):
    with pytest.raises(BadInput, match="give each a run of its own"):
        Inputs([saved(tmp_path, "a.pb", make_request([answer()])), saved(tmp_path, "a.csv", CLEAN)])


def test_rows_are_read_no_further_than_they_are_asked_for():
    endless = iter(lambda: {"output": "x" * 2**20}, None)
    assert len(next(Inputs(endless).batches()).rows) == 2
