import gzip
import itertools
import json
import time
from collections import Counter

import msgspec
import pytest
from rich.console import Console

from spanscore import BadInput, Failed
from spanscore.analysis.gates import ReleaseGate, UnscoredLimit
from spanscore.analysis.statistics import Baseline
from spanscore.cli.display.html import page_of
from spanscore.cli.display.summary import report_of
from spanscore.commands.report import make_report
from spanscore.commands.score_source import ScoreSource
from spanscore.sinks.lines import encode_lines
from spanscore.sinks.otlp.spans import encode_evaluation_spans
from spanscore.sources.period import parse_period
from spanscore.sources.scores import decode_scores, read_score_file, scores_in_records
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result, failed
from tests.support.scores import origin, target

pytestmark = pytest.mark.usefixtures("folder")
ERROR = {"score": None, "error": {"type": "timeout", "message": "slow"}}
_numbers = itertools.count()


def lines(count, group="v1", **fields):
    usual = {
        "format": 1,
        "task": "main",
        "evaluator": "echo",
        "version": "a",
        "name": "echo",
        "scope": "span",
    }
    usual |= {"time": "2027-01-02T09:30:00Z", "score": 1, "group": group and {"model": group}}
    return [
        usual | {"id": str(n), "trace_id": f"{n:032x}"} | fields for n in itertools.islice(_numbers, count)
    ]


def arm(group, good, bad, **fields):
    return lines(good, group, **fields) + lines(bad, group, **fields | {"score": 0})


def text_of(scores):
    return "".join(json.dumps(line) + "\n" for line in scores)


def configure(folder, sinks=(), **echo):
    config = json.loads((folder / "spanscore.yaml").read_text())
    config["evaluators"]["echo"] |= echo
    config["sinks"].update(sinks)
    (folder / "spanscore.yaml").write_text(json.dumps(config))


async def report(scores, baseline=None, *groups, **options):
    with open("sink.jsonl", "w") as file:  # noqa: ASYNC230
        file.write(text_of(scores))
    compared = Baseline(baseline, groups) if baseline else None
    gate = ReleaseGate(compared, 100, UnscoredLimit("5%")) if baseline else None
    return await make_report(ScoreSource((), **options), compared, gate, trends=True)


async def test_the_json_has_the_documented_figures():
    made = await report(arm("v1", 1116, 84) + arm("v2", 1044, 156), "v1")
    (score,) = json.loads(msgspec.json.encode(made))["scores"]
    assert (score["task"], score["name"], score["count"], score["mean"]) == ("main", "echo", 2400, 0.9)
    assert score["interval"] == pytest.approx([0.888, 0.911], abs=0.001)
    baseline, group = score["groups"]
    assert (baseline["verdict"], group["group"], group["verdict"]) == (None, "v2", "worse")
    assert group["difference"] == pytest.approx(-0.06)
    assert group["difference_interval"] == pytest.approx([-0.1, -0.02], abs=0.002)
    assert (score["unit"], "may be too narrow" in score["notes"][0]) == ("trace", True)


async def test_means_and_shares_are_weighted_and_leave_out_always_and_repeats():
    scores = lines(10, sample_rate=0.01, label="pass") + lines(500, score=0, label="fail")
    scores += lines(100, score=0, always=True) + lines(5, sample_rate=0.01, **ERROR)
    made = await report(scores * 2)
    (score,) = made.scores
    assert (score.count, score.always, score.unscored, made.passed_over) == (510, 100, 5, {"repeats": 615})
    assert (score.mean, score.bad_share, score.unscored_share) == pytest.approx((2 / 3, 1 / 3, 1 / 4))
    assert score.label_shares == pytest.approx({"pass": 2 / 3, "fail": 1 / 3})


async def test_a_sessions_turns_count_as_one_unit():
    alike = [
        line
        for n in range(20)
        for line in lines(50, f"v{n % 2}", session_id=f"s{n}", score=int(n % 2 == 0 or n > 5))
    ]
    (score,) = (await report(alike, "v0")).scores
    assert (score.unit, score.units, score.groups[1].verdict, score.notes) == ("session", 20, "undecided", [])


async def test_versions_stay_apart_and_only_the_latest_must_have_enough():
    old = lines(5, version="old", time="2027-01-01T00:00:00Z", score=0)
    made = await report(old + lines(100) + lines(100, "v2"), "v1")
    assert [(score.version, score.mean) for score in made.scores] == [("a", 1), ("old", 0)]
    assert (made.failures, "2 versions" in made.scores[0].notes[-1]) == ([], True)
    (console := Console(record=True)).print(report_of(made))
    assert "main / echo  version old" in console.export_text()


async def test_the_config_says_which_way_is_better(folder):
    langfuse = {"endpoint": "http://localhost", "public_key": "${UNSET}", "secret_key": "${UNSET}"}
    configure(folder, {"langfuse": langfuse}, better="lower", threshold=0.3)
    made = await report(lines(200, score=0.1) + lines(200, "v2", score=0.4), "v1")
    assert [(group.verdict, group.bad_share) for group in made.scores[0].groups] == [(None, 0), ("worse", 1)]


async def test_an_evaluator_that_no_config_knows_is_read_by_its_labels_and_the_report_says_so():
    other = {"evaluator": "toxic", "name": "toxic"}
    scores = lines(200, score=0.1, label="pass", **other) + lines(200, "v2", score=0.9, label="fail", **other)
    (score,) = (await report(scores, "v1")).scores
    assert (score.groups[1].verdict, "so lower is taken to be better" in score.notes[0]) == ("worse", True)


async def test_scores_off_the_scale_ask_for_a_threshold():
    (score,) = (await report(lines(2, score=4) + lines(2, score=2))).scores
    assert (score.mean, score.bad_share, "`threshold`" in score.notes[0]) == (3, None, True)


async def test_labels_without_numbers_are_compared_on_their_passes():
    scores = lines(200, score=None, label="pass") + lines(200, "v2", score=None, label="FAIL")
    (score,) = (await report(scores, "v1")).scores
    assert (score.mean, score.groups[1].difference, score.groups[1].verdict) == (None, -1, "worse")


@pytest.mark.parametrize(
    ("others", "groups", "failure"),
    [
        (lines(100, "v2") + lines(9, None, task="ungrouped"), [], None),
        (lines(100, "v2") + lines(3, "stray", score=0), ["v2"], None),
        (lines(99, "v2"), [], "too few scores: v2 has 99"),
        (lines(100, "v3"), ["v2"], "too few scores: v2 has 0"),
        ([], [], "no group but v1"),
        (lines(100, "v2", session_id="s"), [], "come from only 1 session"),
        (lines(100, "v2") + lines(6, "v2", **ERROR), [], "v2 has 6 (5.7%) unscored"),
        (
            lines(100, "v2") + lines(100, "v2", name="new", evaluator="new"),
            [],
            "main/new: too few scores: v1 has 0",
        ),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_the_gate_passes_only_on_evidence(others, groups, failure):
    failures = (await report(lines(100) + others, "v1", *groups)).failures
    assert [failure in each for each in failures] == [True] * bool(failure)


async def test_since_and_task_choose_the_scores():
    scores = (
        lines(2) + lines(3, time="2027-01-02T12:00:00+01:00") + lines(4, task="other") + lines(5, time=None)
    )
    made = await report(scores, period=parse_period("2027-01-02T10:00Z", None, 2e9), tasks=["main"])
    assert ([score.count for score in made.scores], made.passed_over) == ([3], {"scores with no time": 5})


@pytest.mark.parametrize(
    ("scores", "options", "error", "message"),
    [
        ([], {}, Failed, "there is no score in"),
        (lines(1), {"tasks": ["mian"]}, BadInput, "did you mean main"),
        (lines(1), {"baseline": "V1"}, BadInput, "did you mean v1"),
        (lines(1, None), {"baseline": "v1"}, BadInput, "give the task a `group_by`"),
        (lines(3000) + lines(1, format=2), {}, BadInput, "sink.jsonl:3001: its format is 2"),
        (lines(1, sample_rate=0), {}, BadInput, "sink.jsonl:1: not a score .*sample_rate"),
        (lines(1, time="noon"), {}, BadInput, "sink.jsonl:1: not a score .*noon"),
        ([{"output": "a row"}], {}, BadInput, "sink.jsonl:1: not a score"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_mistake_is_named(scores, options, error, message):
    with pytest.raises(error, match=message):
        await report(scores, **options)


async def test_a_folder_may_hold_rotated_files_and_one_that_is_being_written(folder):
    (folder / "scores").mkdir()
    (folder / "scores" / "a.jsonl.1.gz").write_bytes(gzip.compress(text_of(lines(2)).encode()))
    (folder / "scores" / "a.jsonl").write_text(
        "\ufeff" + text_of(lines(3)).replace("\n", "\r\n\n") + '{"format":1,"i'
    )
    made = await make_report(ScoreSource([folder / "scores"]))
    assert (made.scores[0].count, made.passed_over) == (5, {"lines that were cut off": 1})


@pytest.mark.parametrize("between", [b"", b"\n", b"\r\n", b"\0\0\0", "\ufeff".encode()])
def test_a_file_that_was_cut_off_anywhere_and_joined_to_another_loses_only_that_line(folder, between):
    result = Result(0.5, "é", 'a "quote"', metadata={"format": 1, "all": [True, None, -1e-7]})
    first, cut, last = (encode_lines(Scores(origin(), [target()], [(result,)])) for _ in range(3))
    for length in range(1, len(cut) - 1):
        (folder / "joined.jsonl").write_bytes(first + cut[:length] + between + last)
        scores = itertools.chain(*read_score_file(folder / "joined.jsonl", passed_over := Counter()))
        assert (list(scores), passed_over) == (decode_scores(first + last), {"lines that were cut off": 1})


async def test_after_a_backfill_the_version_that_was_written_later_is_the_latest():
    made = await report(lines(5, version="old") + lines(100) + lines(100, "v2"), "v1")
    assert ([score.version for score in made.scores], made.failures) == (["a", "old"], [])


async def test_costs_that_double_get_a_verdict_though_no_buckets_fit_them(folder):
    configure(folder, better="lower")
    scores = [
        s for n in range(100) for k in (1, 2) for s in lines(1, f"v{k}", score=k * (1 + n / 100) / 1000)
    ]
    (score,) = (await report(scores, "v1")).scores
    assert (score.groups[1].verdict, "`buckets` that fit" in score.notes[0]) == ("worse", True)
    assert score.groups[1].difference_interval == pytest.approx((0.0012, 0.0018), abs=0.0003)


@pytest.mark.parametrize("pace", [False, True])
async def test_a_budget_that_is_not_paced_is_named_as_a_bias(folder, pace):
    configure(folder, sandbox={"isolation": "none"}, budget={"calls_per_day": 10, "pace": pace})
    (score,) = (await report(lines(10, session_id="s"))).scores
    assert ["`pace: false`" in note for note in score.notes] == [True] * (not pace)


def test_the_kafka_sinks_spans_give_the_file_sinks_lines():
    full = target(
        session_id="s", sample_rate=0.25, group={"a": None}, closed_by="idle", incomplete=True, item=0
    )
    outcomes = [(Result(0.0, "", "why", "a", {"k": 1}), Result(2.5, name="b")), failed("timeout", "slow")]
    scores = Scores(origin("session"), [full, target(forced=True, end_ns=time.time_ns())], outcomes)
    assert scores_in_records([encode_evaluation_spans(scores)], {}) == decode_scores(encode_lines(scores))


async def test_the_page_stands_alone_and_shows_text_as_text():
    name = '"><script>alert(1)</script>\u202e'
    scores = [
        s for hour in (1, 2, 5) for s in arm(name, 5, 45, time=f"2027-01-02T0{hour}:00:00Z", label=name)
    ]
    page = page_of(await report(scores + lines(150), "v1"))
    assert "Worse than" in page
    assert page.count("<polyline") == 3
    assert [word for word in ("<script", "\u202e", "src=", "href=", "url(") if word in page] == []


async def test_the_trend_of_tiny_scores_is_not_flattened_by_its_band():
    scores = [s for hour in (1, 2) for s in lines(20, score=hour / 1000, time=f"2027-01-02T0{hour}:00:00Z")]
    ticks = page_of(await report(scores)).split('class="ticks up">')[1].split("</div>")[0]
    assert "<span>0.006</span>" in ticks.split()[0]


def calls_of(binding, targets, *results):
    scores = Scores(origin(binding[1], name=binding[0]), targets, [results] * len(targets))
    return [json.loads(line) for line in encode_lines(scores).splitlines()]


@pytest.mark.parametrize("names", [(), ("part",), ("support/part",)])
@pytest.mark.parametrize("others", [(), (Result(score=1.0),)], ids=["named alone", "beside an unnamed score"])
@pytest.mark.parametrize("scope", ["span", "trace"])
async def test_a_failed_call_counts_against_a_named_score_whatever_is_asked_for(scope, others, names):
    targets = [target() for _ in range(10)]
    for each in targets if scope == "span" else ():
        each.identity += each.span_id
    scores = calls_of(("policy", scope), targets[:7], Result(score=1.0, name="part"), *others)
    scores += calls_of(("policy", scope), targets[7:], *failed("timeout", "slow"))
    scores += calls_of(("again", scope), targets, Result(score=1.0))
    found = {
        score.name: (score.count, score.unscored) for score in (await report(scores, names=names)).scores
    }
    rest = {"again": (10, 0)} | ({"policy": (7, 3)} if others else {})
    assert found == {"part": (7, 3)} | ({} if names else rest)


async def test_asking_for_an_evaluator_that_names_its_scores_lists_them():
    with pytest.raises(BadInput, match=r"echo gives named scores.*part"):
        await report(lines(3, name="part") + lines(1, **ERROR), names=["part", "echo"])
