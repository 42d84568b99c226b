import csv
import json
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from spanscore import BadInput, Failed, evaluate_async
from spanscore.analysis.score_lines import Score
from spanscore.commands.calibrate import Labelling, run_calibration
from spanscore.commands.export.run import export_cases
from spanscore.commands.export.sample import SampleRequest, ScoreSample
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.commands.score_source import ScoreSource
from spanscore.sources import topics
from spanscore.sources.exports import own_cell
from spanscore.sources.inputs import Inputs
from tests.support.daemon import answer, spanscore
from tests.support.otlp import TRACES, make_request
from tests.support.traces import make_trace, with_window_tasks

ECHO = "def evaluate(output, **more): return {'score': 0, 'metadata': {'output': output, **more}}"
AWKWARD = [
    "=1+1",
    "- a\n- b",
    " @x",
    "\tx",
    "'q",
    "007",
    "1e5",
    "3/4",
    "Mar 5",
    "TRUE",
    "a\r\nb",
    "a\0b",
    "4",
    " é ",
]


async def export(
    folder, name, kind="worst", size=100, output="cases.csv", spans=("spans.pb",), scores="scores.jsonl"
):
    notes = []
    source = ScoreSource([folder / scores], folder / "spanscore.yaml", names=[name])
    await export_cases(
        source, SampleRequest(kind, size), [folder / s for s in spans], folder / output, notes.append
    )
    return [row for batch in Inputs(folder / output).batches() for row in batch.rows], notes


async def score(folder, spans, task, evaluator=ECHO, **settings):
    (folder / "echo.py").write_text(evaluator)
    config = {
        "evaluators": {"echo": {"python": "echo.py"} | settings},
        "tasks": {"t": {"sample": "1%"} | task},
    }
    (folder / "spanscore.yaml").write_text(json.dumps(config))
    (folder / "spans.pb").write_bytes(make_request(spans))
    return (await evaluate_async("spans.pb", output="scores.jsonl")).scores


def given(scores):
    return Counter(json.dumps([score.name, score.metadata, score.group], sort_keys=True) for score in scores)


@pytest.mark.parametrize("output", ["cases.csv", "cases.jsonl"])
async def test_eval_gets_from_an_export_exactly_what_it_got_from_the_spans(folder, output):
    values = [*AWKWARD, "", 4, -2.5, True, ["a", 1], {"k": "=x"}, "😀=" * 20_000, ["-" * 20_000]]
    spans = [
        answer(AWKWARD[n % len(AWKWARD)], {"x": value, "tier": f"-{n}"}) for n, value in enumerate(values)
    ]
    variables = {
        "score": "attributes.x",
        "absent": {"path": "attributes.y", "default": "d"},
        "fixed": {"value": 1},
    }
    other = {"use": "echo", "name": "other", "variables": {"output": "attributes.tier"}}
    task = {"group_by": "attributes.tier", "evaluators": [{"use": "echo", "variables": variables}, other]}
    original = await score(folder, spans, task)
    rows, notes = await export(folder, "echo", output=output)
    assert given((await evaluate_async(output)).scores) == given(original)
    assert notes == []
    assert {(own_cell(r, "human"), own_cell(r, "selection"), float(own_cell(r, "score"))) for r in rows} == {
        (None, "worst", 0)
    }
    assert {own_cell(row, "version") for row in rows} == {original[0].version}


async def test_no_cell_is_one_that_a_spreadsheet_would_run_or_convert(folder):
    await score(folder, [answer(text) for text in [*AWKWARD, "x" * 40_000]], {"evaluators": ["echo"]})
    await export(folder, "echo")
    with (folder / "cases.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {row["output"] for row in csv.DictReader(file)}
    assert cells == {"'" + text for text in AWKWARD[:10]} | {
        r'"a\r\nb"',
        r'"a\u0000b"',
        "4",
        " é ",
        "x" * 16_000,
    }


async def test_worst_follows_the_direction_and_an_item_stands_alone(folder):
    task = {"evaluators": [{"use": "echo", "each": "output", "variables": {"output": "attributes.parts"}}]}
    spans = [
        answer("said", {"parts": ["1", "9", "3"], "input.value": "asked"}),
        answer("x", {"parts": ["5"]}),
    ]
    await score(folder, spans, task, "def evaluate(output): return float(output)", better="lower")
    rows, _ = await export(folder, "t/echo", size=2)
    assert [(row.field("output"), own_cell(row, "output")) for row in rows] == [("9", "said"), ("5", "x")]
    assert rows[0].field("input") == "asked"


@pytest.mark.parametrize("output", ["cases.csv", "cases.jsonl"])
async def test_eval_gets_each_item_back_as_it_was(folder, output):
    task = {"evaluators": [{"use": "echo", "each": "output", "variables": {"output": "attributes.parts"}}]}
    parts = ["text", "", 4, {"k": 1}, ["a", "b"], [], '["c", "d"]']
    original = await score(folder, [answer("x", {"parts": json.dumps(parts)})], task)
    await export(folder, "echo", output=output)
    assert given((await evaluate_async(output)).scores) == given(original)


async def test_calibrate_gives_the_evaluator_the_item_that_was_scored(folder):
    task = {"evaluators": [{"use": "echo", "each": "part", "variables": {"part": "attributes.parts"}}]}
    await score(
        folder, [answer("x", {"parts": ["ok", "too long"]})], task, "def evaluate(part): return len(part) < 3"
    )
    await export(folder, "echo", "random")
    found = await run_calibration(
        folder / "cases.csv", PlanOptions(evaluator="echo"), Labelling("score"), Listener()
    )
    assert (found.count, found.agreement) == (2, 1)


async def test_a_span_is_rebuilt_with_its_logs_and_with_variables_from_its_trace(folder):
    recorded = TRACES / "otel-openai-logs"
    (folder / "echo.py").write_text(ECHO)
    tasks = {
        name: {
            "sample": "1%",
            "filter": "span_kind = 'LLM'",
            "evaluators": [{"use": "echo", "variables": variables}],
        }
        for name, variables in (("plain", {}), ("wide", {"first": {"path": "input", "pick": "first"}}))
    }
    (folder / "spanscore.yaml").write_text(
        json.dumps({"evaluators": {"echo": {"python": "echo.py"}}, "tasks": tasks})
    )
    original = (await evaluate_async(recorded, output="scores.jsonl")).scores
    with pytest.raises(BadInput, match="give --score one of plain/echo, wide/echo"):
        await export(folder, "echo", spans=[recorded])
    for name in tasks:
        await export(folder, f"{name}/echo", spans=[recorded])
        again = (await evaluate_async("cases.csv", tasks=name)).scores
        assert given(again) == given(each for each in original if each.task == name) != Counter()


async def test_cases_whose_spans_are_absent_are_counted_and_with_none_left_nothing_is_written(folder):
    whole, cut = make_trace(), make_trace()
    await score(folder, whole + cut, {"scope": "trace", "evaluators": ["echo"]})
    (folder / "spans.pb").write_bytes(make_request(whole + cut[:-1]))
    rows, notes = await export(folder, "echo")
    assert (len(rows), notes) == (1, ["the spans of 1 of the 2 cases are not, or not all, in --spans"])
    (folder / "spans.pb").write_bytes(make_request([answer()]))
    with pytest.raises(Failed, match="no case could be rebuilt"):
        await export(folder, "echo", output="none.csv")
    assert not (folder / "none.csv").exists()


def line(number, **fields):
    usual = {"task": "t", "evaluator": "e", "version": "new", "name": "e", "time": "2027", "score": number}
    return Score(format=1, id=str(number), scope="span", trace_id="1", **usual | fields)


def chosen(scores, *request):
    sample, notes = ScoreSample(SampleRequest(*request), {}), []
    for start in range(0, len(scores), 50):
        sample.add(scores[start : start + 50])
    return sample.chosen(notes.append), notes


def test_a_random_sample_is_even_whatever_the_repeats_and_has_nothing_that_always_let_in():
    scores = [line(n) for n in range(400)] + [line(n) for n in range(100)] * 5 + [line(-1, always=True)]
    drawn = Counter(each.score // 100 for seed in range(50) for each in chosen(scores, "random", 40, seed)[0])
    assert [drawn[quarter] for quarter in (-1, 0, 1, 2, 3)] == [0, *[pytest.approx(500, abs=60)] * 4]


def test_the_worst_are_the_bad_ones_first_and_of_the_latest_version():
    scores = [
        line(0, version="old", time="2026"),
        line(1, label="pass"),
        line(7, label="fail"),
        line(2, always=True),
    ]
    worst, notes = chosen([*scores, line(3)], "worst", 3)
    assert ([each.score for each in worst], "--version old" in notes[0]) == ([7, 1, 2], True)


def send_at(project, records):
    """Each is (minutes ago, spans)."""
    producer, now = Producer({"bootstrap.servers": project.broker.address}), time.time()
    for age, spans in sorted(records, key=lambda record: -record[0]):
        producer.produce(project.topic, make_request(spans), timestamp=int((now - age * 60) * 1000))
    assert producer.flush(30) == 0


def turn(name, age, minutes=0):
    start = time.time_ns() - (age + minutes) * 60 * 10**9
    *steps, root = make_trace(
        name, session=name[0], start_ns=start, end_ns=start + minutes * 60 * 10**9 + 10**6
    )
    return [(age + minutes, steps), (age, [root])]


async def test_it_seeks_in_the_topics_for_every_scope_and_says_what_retention_has_taken(
    kafka_project, monkeypatch
):
    project = with_window_tasks(kafka_project, "trace", "session", session_max_age="50m")
    project.configure(
        evaluators={"length": {"python": "length.py"}},
        tasks={"span": {"sample": "100%", "evaluators": ["length"]}},
    )
    turns = {"a1": (900, 0), "b1": (500, 0), "b2": (480, 0), "b3": (460, 0), "b4": (440, 0), "c1": (200, 20)}
    send_at(project, [record for name, when in turns.items() for record in turn(name, *when)])
    assert spanscore("backfill", "-c", project.path, "--since", "1d").returncode == 0
    project.broker.delete_records(project.topic, 0, 2)
    project.broker.produce(project.topic, [make_request([answer("x" * 100_000)]) for _ in range(300)])

    reads, read = [], topics.TopicRanges.read

    async def counting(self, *arguments):
        async for records, left in read(self, *arguments):
            reads.extend(record.offset for record in records)
            yield records, left

    monkeypatch.setattr(topics.TopicRanges, "read", counting)
    monkeypatch.setattr("spanscore.commands.export.search._SMALL_TOPIC_RECORDS", 0)
    for name, kept in (("length", 5), ("ids", 5), ("turns", 3)):
        rows, notes = await export(project.folder, name, spans=(), scores="scores-0.jsonl")
        assert f"retention has deleted the spans of 1 of the {kept + 1} cases" in notes[-1]
        again = await evaluate_async(
            project.folder / "cases.csv", config=project.path, tasks=own_cell(rows[0], "task")
        )
        results = {score["id"]: (score["label"], score["explanation"]) for score in project.scores()}
        assert [(s.label, s.explanation) for s in again.scores] == [results[row.field("id")] for row in rows]
    assert sorted(score.explanation for score in again.scores) == ["b1 b2 b3", "b4", "c1"]
    assert max(reads) < 200
