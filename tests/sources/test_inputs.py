import datetime
import decimal
import json
import re

import pyarrow
import pyarrow.parquet
import pytest

from spanscore import BadInput
from spanscore.sources.inputs import Inputs
from tests.support.daemon import answer
from tests.support.otlp import as_json, make_request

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
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name, content):
    rows = rows_of(saved(tmp_path, name, content))
    assert [(row.field("id"), row.field("output")) for row in rows] == CELLS
    assert [row.target() for row in rows] == [row.target() for row in rows_of(OBJECTS)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Results\n" + CLEAN, r"a.csv:2: .* if line 1 is a title"),
        ("a.csv", "Results,\n\n" + CLEAN, r"a.csv:3: .* if line 1 is a title"),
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
        ("a.json", '{"output": {"0": "a"}}', "not a list of rows"),
        ("a.json", '[{"a": 1}, {"a": 2}, {"a"', "not valid JSON"),
        ("a.json", '["a"]', "row 1 is not an object"),
        ("a.parquet", "not parquet", "not readable as Parquet"),
        ("a.xlsx", "PK", "a dataset whose name ends in"),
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


def test_parquet_and_arrow_values_become_plain(tmp_path):
    table = pyarrow.table(
        {
            "when": pyarrow.array([1_798_882_200_000_000_001], pyarrow.timestamp("ns")),
            "day": [datetime.date(2027, 1, 2)],
            "price": [decimal.Decimal("1.50")],
            "gap": [float("nan")],
            "tags": [["a"]],
        }
    )
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    for data in (table, tmp_path / "a.parquet"):
        (row,) = rows_of(data)
        values = [row.field(name) for name in table.column_names]
        assert values == ["2027-01-02 09:30:00.000000001", "2027-01-02", "1.50", None, ["a"]]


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
