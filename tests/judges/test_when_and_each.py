import json

import pytest

from spanscore.config.problems import BadConfig
from spanscore.runtime.scorer import Scorer
from spanscore.sinks.lines import encode_lines
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.selection import Selection
from spanscore_sandbox.results import Result, failed
from tests.support.otlp import make_view
from tests.support.plans import config_from, plan_from
from tests.support.provider import judge

FIRST = {
    "low": (Result(0.0, "fail", metadata={"n": 2}),),
    "high": (Result(1.0, "pass"),),
    "named": (Result(1.0, name="a"), Result(0.0, name="b")),
    "broken": failed("exception", "no"),
    "none": (),
}


async def scored(tmp_path, binding, spans):
    plan = plan_from(
        tmp_path,
        f"t: {{sample: 100%, evaluators: [{{use: first, name: free-check}}, {{use: second, {binding}}}]}}",
        first=lambda output: FIRST[output],
        second=lambda output, items=None: (Result(explanation=str(items or output)),),
    )
    selection, funnels, lines = Selection(plan.tasks), Funnels(), []
    for attributes in spans:
        selection.offer(make_view({"openinference.span.kind": "AGENT"} | attributes))

    async def deliver(scores):
        lines.extend(map(json.loads, encode_lines(scores).splitlines()))

    await Scorer(deliver, funnels).score(selection.finish(funnels))
    funnel = funnels["t", "second"]
    assert (funnel.seen, funnel.pending) == (funnel.scored + funnel.skipped.total(), 0)
    return [line for line in lines if line["evaluator"] == "second"], +funnel.skipped


@pytest.mark.parametrize(
    ("when", "passing"),
    [
        ("free-check.score < 1", ["low"]),
        ("score = 1", ["high", "named"]),
        ("label = 'fail' AND free-check.metadata.n > 1", ["low"]),
        ("free-check.b.score = 0", ["named"]),
        ("error = 'exception'", ["broken"]),
        ("score != 1", ["low", "broken"]),
    ],
)
async def test_when_lets_an_earlier_result_decide(tmp_path, when, passing):
    lines, skipped = await scored(tmp_path, f'when: "{when}"', [{"output.value": text} for text in FIRST])
    assert [line["explanation"] for line in lines] == passing
    assert skipped == {"condition": len(FIRST) - len(passing)}


async def test_each_scores_every_item_under_its_own_id(tmp_path):
    lists = [["a", "a"], '["b"]', [], "c", list("x" * 1001)]
    spans = [{"output.value": "low", "items": items} for items in lists] + [
        {"output.value": "high", "items": ["d", "e"]}
    ]
    lines, skipped = await scored(tmp_path, "each: items, when: score = 0", spans)
    assert [(line["explanation"], line["item"]) for line in lines] == [("a", 0), ("a", 1), ("b", 0), ("c", 0)]
    assert len({line["id"] for line in lines}) == 4
    assert skipped == {"not_applicable": 1, "too_large": 1, "condition": 2}


@pytest.mark.parametrize(
    ("bindings", "fix"),
    [
        ("{use: e, when: score < 1}", "the task's first"),
        ("e, {use: e, name: f, when: x.score < 1}", "x is no earlier evaluator"),
        ("e, {use: e, name: f, when: e.scor < 1}", "write e.score"),
        ("{use: e, each: output}, {use: e, name: f, when: score < 1}", "without `each`"),
        ("{use: e, each: outptu}", "did you mean output"),
    ],
)
def test_a_condition_or_a_list_that_cannot_work_is_refused(tmp_path, bindings, fix):
    with pytest.raises(BadConfig, match=fix):
        plan_from(tmp_path, f"t: {{sample: 1%, evaluators: [{bindings}]}}", e=lambda output: ())


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"budget": None}, "budget is missing; add `budget: {calls_per_day: 1000}`"),
        ({"budget": {"pace": False}}, "or the word unlimited"),
        ({"budget": 100}, "or the word unlimited"),
        ({"budget": {"calls_per_dya": 5}}, "did you mean calls_per_day"),
        ({"provider": "mian"}, "no provider has that name; did you mean main"),
        ({"template": "Is {{output}} good?"}, "single braces"),
        ({"range": [1, 5]}, "exactly one of choices and range"),
        ({"template": None, "choices": None, "preset": "toxic"}, "did you mean toxicity"),
        ({"options": {"n": 5}}, "n cannot be set"),
        ({"redact": ["emial"]}, "did you mean email"),
    ],
)
def test_a_mistake_in_a_judge_is_told_its_fix(tmp_path, settings, fix):
    written = {"providers": {"main": {"api": "openai"}}, "evaluators": {"j": judge(**settings)}}
    with pytest.raises(BadConfig) as refused:
        config_from(tmp_path, json.dumps(written))
    assert fix in str(refused.value)
