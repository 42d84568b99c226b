import asyncio
import html
import re
import threading

import pytest

import spanscore.commands.preview
from spanscore.observe.page.examples import trace_link
from spanscore.observe.page.figures import task_figures
from spanscore.observe.page.history import TrendLine, TrendSampler
from spanscore.runtime.status import StreamStatus
from spanscore.sinks.status import SinkStats
from spanscore.spans.subject import Target
from spanscore.util.errors import BadInput
from tests.support.plans import config_from
from tests.support.wait import eventually


async def words(site, path="/"):
    response, page = await site.request(path)
    assert response.status == 200
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.mark.parametrize("host", ["shop.example", "localhost.shop.example:9465", "127.0.0.1@shop.example"])
async def test_another_sites_name_gets_nothing(site, host):
    await site.score("private", score=0)
    for path in ("/", "/preview", "/static/page.css"):
        response, text = await site.request(path, Host=host)
        assert response.status == 403
        assert "private" not in text


async def test_it_is_read_only_and_answers_through_a_tunnel(site):
    response, _ = await site.request(Host="localhost:18080")
    assert response.status == 200
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in response.headers["Content-Security-Policy"]
    assert response.headers["Cache-Control"] == "no-store"
    assert [(await site.request(method=method))[0].status for method in ("POST", "PUT", "DELETE")] == [
        405
    ] * 3


async def test_it_shows_the_funnel_the_mean_labels_and_groups(site):
    await site.score(times=6, attributes={"release": "v1"}, score=1, label="pass")
    await site.score(
        "rude", times=2, attributes={"release": "v2"}, score=0, label="fail", explanation="too curt"
    )
    await site.score("odd", error="it broke")
    await site.score(None)
    text = await words(site)
    assert "10 seen 10 selected" in text
    assert "0.75 mean 8 scored 1 failed 1 missing variable" in text
    assert "Labels pass 75% fail 25%" in text
    assert "v1 6 1.00 pass 100% v2 2 0.00 fail 100%" in text
    assert "up to 0: 2" in text
    assert "over 0.9, up to 1: 6" in text
    assert re.search(
        "Latest low scores .* too curt output rude .* Latest errors .* it broke output odd", text
    )
    assert "output has no value" in text


async def test_what_only_always_let_in_skews_no_mean(open_site):
    site = await open_site("t: {sample: 50%, always: \"output = 'slow'\", evaluators: [quality]}")
    await site.score(times=100, score=1)
    await site.score("slow", times=100, score=0)
    (figures,) = task_figures(site.status)
    sampled, forced = figures.bindings[0].scores[0].sampled, figures.bindings[0].scores[0].always
    assert 0 < forced.count < 100
    text = await words(site)
    assert f"{sampled.total / (site.status.funnels['t', 'quality'].scored - forced.count):.2f} mean" in text
    assert f"always {forced.count} more, kept apart from the sample: mean 0.00" in text


async def test_it_tells_of_trouble(site):
    status = site.status
    status.silence.check()
    await site.score(None, times=30)
    status.silence.check()
    status.streams.append(StreamStatus("spans", trouble="no broker answers", lag={("t", 0): 1200}))
    status.sinks["otlp"] = SinkStats(delivered=5, pending=7, failing=True)
    status.reloads.last_failed = True
    text = await words(site)
    assert "Kafka Not connected no broker answers" in text
    assert "Lag 1,200 records" in text
    assert "Sink otlp Failing 5 delivered, 7 waiting" in text
    assert "Config Change refused" in text
    assert "quality sees traffic and scores none of it" in text


@pytest.mark.parametrize("score", [-3.5, 0, 1e-9, 12345.6, 1.7e308])
async def test_any_score_can_be_drawn(site, score):
    await site.score(times=2, score=score)
    response, page = await site.request()
    assert response.status == 200
    assert re.search(r'class="line accent" d="[-\d., Mh]*"', page)


async def test_what_it_keeps_is_bounded_and_latest(site):
    for number in range(10):
        await site.score(f"answer {number} " + "x" * 300_000, score=0, explanation="y" * 300_000)
    _, page = await site.request()
    assert re.findall(r"answer (\d)", page) == list("987654")
    assert len(page) < 60_000
    assert "more characters]" in page


async def test_a_rare_low_score_is_found_among_good_ones(site):
    for _ in range(50):
        await site.score(times=20, score=1)
    await site.score("the rare one", score=0.4)
    assert "the rare one" in await words(site)


async def test_the_trend_follows_a_drop_and_stays_bounded(site):
    history = TrendSampler()
    now = 0
    for step in range(1500):
        history.add(now, 0, task_figures(site.status))
        await site.score(score=1 if step < 1460 else 0.25)
        now += history.step
    trends = history.until(now, 0, task_figures(site.status))
    points = trends.moving_mean(TrendLine("support", "quality", "quality"))
    assert len(points) <= 120
    assert (points[0][1], points[-1]) == (1, (1, 0.25))
    assert 3 * 3600 < trends.seconds < 5 * 3600


async def test_the_preview_explains_a_skip(site):
    assert "no recent spans" in await words(site, "/preview")
    await site.score("an answer", times=2, score=1)
    await site.score(None)
    text = await words(site, "/preview")
    assert "3 matched" in text
    assert "2 ready" in text
    assert "output an answer" in text
    assert "1 skipped because output has no value" in text


async def test_a_slow_preview_holds_up_nothing(site, monkeypatch):
    started, may_end, real = threading.Event(), threading.Event(), spanscore.commands.preview.preview_payloads

    def slow(*arguments, **_):
        started.set()
        assert may_end.wait(30)
        return real(*arguments)

    monkeypatch.setattr(spanscore.commands.preview, "preview_payloads", slow)
    previewing = asyncio.create_task(words(site, "/preview"))
    await eventually(started.is_set)
    assert "support" in await words(site)
    may_end.set()
    assert "support" in await previewing


def test_a_link_escapes_what_a_span_supplies():
    template = "https://traces.example/{project}/sessions/{session_id}"
    link = trace_link(template, Target(b"", project="a/b", session_id='?x="1"#'))
    assert link == "https://traces.example/a%2Fb/sessions/%3Fx%3D%221%22%23"
    assert trace_link(template, Target(b"", project="a")) is None


@pytest.mark.parametrize(
    ("template", "fix"),
    [
        ("javascript:alert({trace_id})", "http://"),
        ("https://traces.example/", "{trace_id}"),
        ("https://traces.example/{traceId}", "{trace_id}"),
        ("https://traces.example/{trace_id}?q={trace_id.upper}", "%7B"),
        ("https://{project}.example/{trace_id}", "host"),
    ],
)
def test_a_bad_trace_url_is_refused_with_the_fix(tmp_path, template, fix):
    with pytest.raises(BadInput, match=f"page.trace_url.*; .*{re.escape(fix)}"):
        config_from(tmp_path, f'evaluators: {{}}\npage: {{trace_url: "{template}"}}')
