import asyncio
import html
import re
import threading
import time
from urllib.request import urlopen

import pytest

import spanscore.commands.preview
from spanscore.config.page import trace_link
from spanscore.observe.page.figures import task_figures
from spanscore.observe.page.history import TrendSampler, line_of
from spanscore.runtime.status import StreamStatus
from spanscore.sinks.status import SinkStats
from spanscore.spans.subject import Target
from spanscore.util.errors import BadInput
from tests.judges.teaching import student_file
from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.plans import config_from
from tests.support.provider import Answer, Provider, judge
from tests.support.traces import make_trace
from tests.support.wait import eventually, wait_until

pytestmark = pytest.mark.asyncio(loop_scope="module")


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


async def words(site, path="/"):
    response, page = await site.request(path)
    assert response.status == 200
    return text_of(page)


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
    assert re.search(r"v2 2 0.00 0.00 to 0.\d+ fail 100% v1 6 1.00 0.\d+ to 1.00 pass 100%", text)
    assert "up to 0: 2" in text
    assert "over 0.9, up to 1: 6" in text
    assert re.search(
        "Latest bad results .* too curt .* Answer output rude .* Latest errors .* it broke .* output odd",
        text,
    )
    assert "output has no value" in text


async def test_what_only_always_let_in_skews_no_mean(open_site):
    site = await open_site("t: {sample: 0.0001%, always: \"output = 'slow'\", evaluators: [quality]}")
    await site.score("slow", times=10, score=0)
    text = await words(site)
    assert "always 10 more, kept apart from the sample: mean 0.00" in text
    assert "0.00 mean" not in text


async def test_a_mean_weighs_each_score_by_the_inverse_of_its_rate(open_site):
    least = "at_least: {per: attributes.tenant, count: 200, every: 24h}"
    site = await open_site(f"t: {{sample: 20%, {least}, evaluators: [quality]}}")
    await site.score(times=200, attributes={"tenant": "small"}, score=0, label="fail")
    await site.score(times=1800, attributes={"tenant": "large"}, score=1, label="pass")
    mean, passed = re.search(r"([\d.]+) mean .* Labels pass (\d+)%", await words(site)).groups()
    assert (float(mean), int(passed) / 100) == pytest.approx((0.9, 0.9), abs=0.03)  # Unweighted, it is 0.72.


async def test_a_huge_score_is_left_out_and_named(site):
    await site.score(times=2, score=1.7e308)
    assert "leaves out 2 scores too large" in await words(site)
    await site.score(times=3, score=0.5)
    assert "0.50 mean 5 scored" in await words(site)


async def test_it_tells_of_trouble(site):
    status = site.status
    await site.score(None, times=30)
    status.silence.check()
    behind = {"lag": {("t", 0): 1200}, "behind_since": (time.time() - 600) * 1000}
    status.streams.append(StreamStatus("spans", trouble=None, joined=True, **behind))
    status.intake.has_strangers = True
    status.sinks["otlp"] = SinkStats(delivered=5, pending=7, rejected=2, last_rejection="HTTP 400")
    text = await words(site)
    assert "Kafka Group conflict" in text
    assert "Lag 10 min 1,200 records in spans" in text
    assert "Sink otlp Dropping some 5 delivered, 7 waiting, 2 rejected HTTP 400" in text
    assert "quality sees traffic and scores none of it: output has no value" in text


@pytest.mark.parametrize("score", [-3.5, 0, 1e-9, 12345.6, 9e11])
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
    assert "characters left out]" in page


async def test_a_rare_bad_result_is_found_among_good_ones(site):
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
    trends = history.until(now, 0, tasks := task_figures(site.status))
    (binding,) = tasks[0].bindings
    points = trends.moving_mean(line_of(binding, binding.scores[0], "score"))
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


async def test_the_preview_counts_windows_that_are_incomplete_or_too_large_and_names_a_session(open_site):
    tasks = (
        f"{scope}: {{scope: {scope}, sample: 1%, evaluators: [quality]}}" for scope in ("trace", "session")
    )
    site = await open_site(", ".join(tasks))
    traces = [make_trace(session="chat-7"), make_trace()[:-1], make_trace(children=20_000)]
    site.status.intake.recent = list(map(make_request, traces))
    text = await words(site, "/preview")
    assert "3 seen 0 filtered 1 incomplete 1 too large 1 matched" in text
    assert "session chat-7" in text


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


async def test_a_link_escapes_what_a_span_supplies():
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
async def test_a_bad_trace_url_is_refused_with_the_fix(tmp_path, template, fix):
    with pytest.raises(BadInput, match=f"page.trace_url.*; .*{re.escape(fix)}"):
        config_from(tmp_path, f'evaluators: {{}}\npage: {{trace_url: "{template}"}}')


async def test_under_run_it_shows_a_student_a_thinned_sample_a_judged_question_and_missing_sessions(project):
    (project.folder / "j.student").write_bytes(student_file())
    with Provider() as provider:
        provider.default = Answer({"label": "bad", "explanation": "Too curt."})
        project.configure(
            providers={"main": provider.settings()},
            windows={"trace_quiet": "1s"},
            evaluators={
                "taught": judge(student="j.student", audit="0%"),
                "plain": judge(),
                "thinned": judge(budget={"calls_per_day": 100}),
            },
            tasks={
                "all": {"filter": "output = 'sorry cannot unable'", "evaluators": ["taught", "thinned"]},
                "one": {"filter": "output = 'No.'", "sample": "100%", "evaluators": ["plain"]},
                "chats": {"scope": "session", "sample": "100%", "evaluators": ["length"]},
            },
        )
        url = project.start().url("page")
        project.send([*(answer("sorry cannot unable") for _ in range(300)), *make_trace("May I?", "No.")])
        for shown in (
            r"taught has a student, which gave 100% of its answers",
            r"thinned is thinned to \S+% of the sample by its budget",
            r"plain Too curt\. \S+ Question May I\? Answer output No\.",
            r"chats / length scores nothing no trace has a session id",
        ):
            wait_until(lambda: time.sleep(0.1) or re.search(shown, text_of(urlopen(url).read().decode())))  # noqa: B023
