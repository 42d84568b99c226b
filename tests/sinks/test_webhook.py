import asyncio
import json
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from spanscore.config.problems import BadConfig
from spanscore.config.sinks import Sinks
from spanscore.sinks.delivery import Delivery
from spanscore.sinks.lines import encode_lines
from spanscore.tasks.quality import Quality
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Failure, Result
from tests.support.otlp_server import Reply
from tests.support.plans import config_from
from tests.support.scores import origin, scores_of, target

RESULTS = [
    Result(0.0),
    Result(0.4, "pass"),
    Result(1.0),
    Result(label="fail"),
    Result(error=Failure("timeout", "x")),
]


async def bodies(server, *batches, **settings):
    sinks = Sinks.model_validate({"webhook": {"url": f"{server.http_url}/hooks/s3cret", **settings}})
    async with Delivery(sinks, None, "https://traces.example/{trace_id}?a=1&b=2") as delivery:
        await asyncio.gather(*map(delivery.deliver, batches))
    return [json.loads(request.body) for request in server.accepted]


@pytest.mark.parametrize(
    ("when", "better", "sent"),
    [
        ("bad", "higher", [0, 3]),
        ("bad", "lower", [2, 3]),
        ("score < 0.5", "higher", [0, 1]),
        ("error = 'timeout' AND task = 'support' AND NOT bad", "higher", [4]),
    ],
)
async def test_it_sends_the_lines_that_when_chooses(server, when, better, sent):
    scores = replace(scores_of(*RESULTS), quality=Quality(better))
    lines = list(map(json.loads, encode_lines(scores).splitlines()))
    assert await bodies(server, scores, when=when, content=True) == [{"scores": [lines[at] for at in sent]}]


async def test_good_results_cause_no_request(server):
    assert await bodies(server, scores_of(Result(1.0))) == []


@pytest.mark.parametrize("form", ["json", "slack"])
async def test_by_default_nothing_that_could_quote_a_span_is_sent(server, form):
    results = [
        Result(0.0, "SPAN", "SPAN", "SPAN", {"SPAN": 1}),
        Result(0.0, "rude"),
        Result(error=Failure("crash", "SPAN")),
    ]
    scores = replace(scores_of(*results), known_words=frozenset({"rude"}))
    text = json.dumps(await bodies(server, scores, format=form, when="bad OR error IS NOT NULL"))
    assert [word in text for word in ("SPAN", "rude", "crash", scores.targets[0].trace_id.hex())] == [
        False,
        True,
        True,
        True,
    ]


async def test_slack_gets_one_digest_of_a_flood_with_links_and_no_markup(server):
    why = "<!channel> <@U1> @here `*bold*` <https://evil.example|click> &amp;\n> quote"
    first = Scores(origin(), [target(group={"model": "<!everyone>"})], [(Result(0.0, explanation=why),)])
    (body,) = await bodies(
        server, first, *(scores_of(*[Result(0.0)] * 50) for _ in range(10)), format="slack", content=True
    )
    title, example, explanation, *others = body["text"].split("\n")
    trace = first.targets[0].trace_id.hex()
    assert title == "*spanscore: 501 results to look at* (`support/policy` 501)"
    assert example.endswith(f"`&lt;!everyone&gt;` <https://traces.example/{trace}?a=1&amp;b=2|trace {trace}>")
    assert not any(markup in explanation.strip(" `") for markup in ("<", ">", "`", "@h", "@U"))
    assert (len(others), others[-1]) == (5, "and 496 more")


async def test_it_is_retried_and_its_url_stays_out_of_logs_and_errors(server, tmp_path):
    server.script(Reply(503), Reply(404))
    with capture_logs() as logs:
        assert len(await bodies(server, scores_of(Result(0.0)))) == 1
    with pytest.raises(BadConfig) as refused:
        config_from(tmp_path, "evaluators: {}\nsinks: {webhook: {url: hooks.example/s3cret, when: scor < 1}}")
    assert "did you mean score?" in str(refused.value)
    assert "HTTP 404" in str(logs)
    assert "s3cret" not in f"{logs} {refused.value}"
