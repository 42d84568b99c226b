import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from spanscore.runtime.status import StreamStatus
from spanscore.sinks.status import SinkStats
from tests.support.daemon import answer
from tests.support.otlp_server import Reply

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group("browser")]

MARKUP = '</pre><script>document.title="ran"</script><img src="/x" onerror="document.title=1">{{ 7 * 7 }}'
OVERFLOWING = """() => [...document.querySelectorAll('body *')].filter((e) => {
    const isCut = e.matches('#live, .gist, nav a') && e.scrollWidth > e.clientWidth;
    return isCut || e.getBoundingClientRect().right > innerWidth;
}).map((e) => e.outerHTML.slice(0, 80))"""
FAINT = """() => {
    const paint = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
    const luminance = (colours) => {
        for (paint.fillStyle of colours) paint.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
            .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
    return [...document.querySelectorAll('body *:not(svg *)')]
        .filter((e) => [...e.childNodes].some((node) => node.data?.trim()))
        .filter((e) => {
            const ratio = luminance([...behind(e), getComputedStyle(e).color]) / luminance(behind(e));
            return Math.max(ratio, 1 / ratio) < 4.5;
        }).map((e) => e.outerHTML.slice(0, 80));
}"""


def card(tab, name):
    return tab.locator(".health li", has=tab.locator(".caption", has_text=name))


async def test_span_text_stays_text_and_nothing_comes_from_outside(site, tab):
    await tab.goto(site.url)
    requests = []
    tab.on("request", note := lambda request: requests.append(request.url))
    text = {"label": MARKUP, "explanation": MARKUP, "name": MARKUP}
    span = await site.score(MARKUP, attributes={"release": MARKUP, "session.id": MARKUP}, score=0.1, **text)
    await tab.locator("summary").click()  # It came with a refresh.
    await expect(tab.locator("pre").first).to_have_text(MARKUP)
    link = f"https://traces.example/trace/{span.trace_id.hex()}?span={span.span_id.hex()}"
    await expect(tab.get_by_role("link", name="Open the trace")).to_have_attribute("href", link)
    for path in ("/", "/preview", f'/preview?id=">{MARKUP}'):
        await tab.goto(site.url + path)
        assert MARKUP in await tab.evaluate(
            "document.body.textContent + document.forms[0]?.elements[0].value"
        )
        assert await tab.locator("main script, main img").count() == 0
        assert await tab.title() == "spanscore"
    tab.remove_listener("request", note)
    assert all(url.startswith(site.url) for url in requests)


async def test_the_summary_has_the_worst_first_and_names_a_worse_group(open_site, tab):
    tasks = [("fine", "quality"), ("rude", "toxicity"), ("idle", "quality")]
    site = await open_site(
        ", ".join(
            f"{name}: {{filter: attributes.to = '{name}', sample: 100%, group_by: attributes.release, "
            f"evaluators: [{evaluator}]}}"
            for name, evaluator in tasks
        )
    )
    for release in ("v1", "v2"):
        await site.score(times=150, attributes={"to": "fine", "release": release}, score=0.6)
    await site.score(times=300, attributes={"to": "rude", "release": "v1"}, score=0.1)
    await site.score(times=300, attributes={"to": "rude", "release": "v2"}, score=0.9)
    await tab.goto(site.url)
    await expect(tab.locator("#summary tbody tr")).to_have_text(
        [
            re.compile(
                r"rude / toxicity\s+0.50 mean\s+0.4\d to 0.5\d\s+50%\s+600\s+v2 is clearly worse, at 0.90\s*$"
            ),
            re.compile(r"fine / quality\s+0.60 mean\s+0.5\d to 0.6\d\s+0%\s+300\s*$"),
            re.compile(r"idle / quality\s+the filter did not match 900 of 900"),
        ]
    )
    await expect(tab.locator("#summary .spark .line").first).to_have_attribute("d", re.compile(r"M\d"))
    await tab.get_by_role("link", name="fine / quality").click()
    await expect(tab.locator("#task-fine .headline")).to_be_in_viewport()


async def test_a_bad_result_shows_the_question_the_answer_and_a_chat_cut_in_the_middle(open_site, tab):
    site = await open_site("t: {sample: 100%, evaluators: [{use: quality, variables: {chat: messages}}]}")
    turns = [("system", "Begin. " + "Be kind. " * 800 + "End.")]
    turns += [(role, f"{role} {n}") for n in range(20) for role in ("user", "assistant")]
    attributes = {"openinference.span.kind": "LLM"}
    for side, messages in [
        ("input", [*turns, ("user", "Where is it?")]),
        ("output", [("assistant", "Lost.")]),
    ]:
        for at, (role, text) in enumerate(messages):
            prefix = f"llm.{side}_messages.{at}.message"
            attributes |= {f"{prefix}.role": role, f"{prefix}.content": text}
    await site.score(None, attributes=attributes, score=0, explanation="too curt")
    await tab.goto(site.url)
    await tab.locator("summary").click()
    await expect(tab.locator("dt")).to_have_text(["Question", "Answer output", "chat", "verdict"])
    await expect(tab.locator(".said")).to_have_text(["Where is it?", "Lost."])
    await expect(tab.locator(".why")).to_have_text("too curt")
    first, _, gap, *_, question, reply = await tab.locator(".chat li").all_text_contents()
    assert re.fullmatch(r"systemBegin\..* characters left out.*End\.", first)
    assert (gap, question, reply) == ("35 messages left out", "userWhere is it?", "assistantLost.")


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        (
            [{"error": "e.py:3: KeyError: 'city'\nmore"}],
            "30 calls failed, the latest with e.py:3: KeyError: 'city'",
        ),
        ([], "the evaluator returned None"),
    ],
)
async def test_an_evaluator_that_scores_nothing_has_its_cause_on_both_pages(site, tab, results, cause):
    await site.score(times=30, results=results)
    await tab.goto(site.url)
    await expect(tab.locator("#summary")).to_contain_text(cause)
    await tab.get_by_role("link", name="The preview").click()
    await expect(tab.locator(".notice.bad")).to_contain_text(cause)
    assert await tab.locator("main .good").count() == 0


async def test_a_pasted_id_is_explained_for_each_task(open_site, tab):
    site = await open_site(
        "gold: {filter: attributes.tier = 'gold', sample: 100%, evaluators: [quality]}, "
        "rare: {sample: 0.0001%, evaluators: [quality]}, all: {sample: 100%, evaluators: [quality]}"
    )
    span = await site.score(attributes={"tier": "free"}, score=1)
    await tab.goto(f"{site.url}/preview")

    async def ask(text):
        await tab.get_by_label("Why was it not scored?").fill(text)
        async with tab.expect_navigation():
            await tab.keyboard.press("Enter")

    for pasted in (span.trace_id.hex(), f" {span.span_id.hex().upper()} "):
        await ask(pasted)
        await expect(tab.locator(".explanation .pill")).to_have_text(["filtered", "not sampled", "ready"])
        await expect(tab.locator(".explanation").first).to_contain_text("attributes.tier is 'free'")
    for pasted, said in [("ab" * 16, "do not hold that id"), ("chat-7", "That is no id")]:
        await ask(pasted)
        await expect(tab.locator(".notice")).to_contain_text(said)


async def test_a_reload_starts_the_figures_again_and_marks_what_came_before(site, tab):
    await tab.goto(site.url)
    lead, attributes = tab.locator(".lead"), {"release": "v1", "tenant": "acme"}
    await site.score(times=7, attributes=attributes, score=1)
    await site.score(error="it broke")
    await site.score(None)
    site.reload()
    await expect(lead).to_have_text(re.compile(r"1.00 mean\s+7 scored\s+1 failed\s+1 missing variable"))

    site.reload(code="mended")
    await site.score(times=2, attributes=attributes, score=0.5)
    await expect(lead).to_have_text(re.compile(r"0.50 mean\s+2 scored\s+2 scored\s+since the change at"))
    await expect(tab.locator("summary")).to_contain_text("before the change")
    await expect(tab.locator("main")).not_to_contain_text("Last skipped")

    by_tenant = "support: {sample: 100%, group_by: attributes.tenant, evaluators: [quality]}"
    site.reload(by_tenant, code="mended")
    await site.score(attributes=attributes, score=4)
    await expect(tab.locator(".groups tr > :first-child")).to_have_text(["By attributes.tenant", "acme"])
    await expect(tab.locator("#summary")).to_contain_text("needs a threshold")

    site.reload(by_tenant, code="mended", buckets=[1, 2, 3, 4, 5])
    await site.score(attributes=attributes, score=5)
    await expect(lead).to_have_text(re.compile(r"5.00 mean\s+1 scored"))

    site.status.reloads.problems = ("spanscore.yaml:9: tasks.support.sample is 0.1; write 10%",)
    await expect(card(tab, "Config")).to_contain_text("Change refused" + site.status.reloads.problems[0])


async def test_the_figures_say_what_happened(site, tab):
    await tab.goto(site.url)
    await site.score(times=30, results=[{"name": "tone", "score": 1}, {"error": "the score is nan"}])
    site.status.silence.check()
    await expect(tab.locator(".lead")).to_contain_text("30 scored, 30 with an error beside")
    assert not site.status.silence.silent

    site.reload(code="second")
    await site.score("only a label", label="fail")
    await expect(tab.locator("#bad-support summary")).to_contain_text("fail")
    await expect(tab.locator(".headline")).to_have_text("100% bad")

    site.reload(code="third")
    await site.score(times=999, score=1)
    await site.score(score=0)
    await expect(tab.locator(".headline b")).to_have_text("0.999")


async def test_an_open_row_hides_no_new_error_and_a_selection_no_dead_daemon(site, tab):
    site.status.streams.append(StreamStatus("spans", trouble=None, joined=True))
    await site.score("the first answer\n" + "and more\n" * 100, error="the first")
    await tab.goto(site.url)
    await tab.locator("summary").click()
    await tab.evaluate("document.querySelector('pre').scrollTop = 50")
    await site.score(times=20, error="a new one")
    await expect(tab.locator(".gist")).to_have_text(["the first", *["a new one"] * 6])
    await expect(tab.locator("details[open] pre").first).to_contain_text("the first answer")
    assert await tab.evaluate("document.querySelector('pre').scrollTop") == 50

    await tab.locator(".lead .legend").select_text()
    await expect(tab.locator("#live")).to_have_text("Paused while selecting")
    await site.score(error="another")
    site.status.sinks["otlp"] = SinkStats(trouble="HTTP 400: no such tenant")
    await expect(card(tab, "Sink otlp")).to_contain_text("Failing0 delivered\nHTTP 400: no such tenant")
    assert "21 failed" in await tab.evaluate("String(getSelection())")

    await expect(card(tab, "Kafka")).to_contain_text("Connected")
    await site.running.aclose()
    await expect(tab.locator("#live")).to_have_text("Not answering")
    await expect(tab.get_by_role("alert")).to_contain_text("not answering")
    await expect(card(tab, "Kafka")).to_be_hidden()


async def test_a_refresh_keeps_the_focus_and_the_row_under_the_pointer(site, tab):
    first = await site.score("first", attributes={"release": "v1"}, score=0.1)
    await tab.set_viewport_size({"width": 1100, "height": 500})
    await tab.goto(site.url)
    row = tab.locator("#exemplar-0 summary")
    await row.hover()
    place = await row.bounding_box()
    for release in range(7):  # Each adds a line above the row, and one to its list.
        await site.score("later", attributes={"release": f"new {release}"}, score=0.2)
    await expect(tab.locator(".lead")).to_contain_text("8 scored")
    assert (await row.bounding_box())["y"] == pytest.approx(place["y"], abs=1)

    await tab.keyboard.press("Tab")
    await row.focus()
    await tab.mouse.move(0, 0)
    for key in ("Enter", "Tab"):
        await tab.keyboard.press(key)
    await site.score(times=10, score=0.3)
    await expect(tab.locator(".lead")).to_contain_text("18 scored")
    await expect(tab.locator("#exemplar-0").get_by_label("Copy the trace id")).to_be_focused()
    await tab.keyboard.press("Enter")
    await tab.wait_for_function(
        "async (id) => await navigator.clipboard.readText() === id", arg=first.trace_id.hex()
    )
    assert await tab.evaluate("navigator.clipboard.readText()") == first.trace_id.hex()

    await row.click()
    await tab.mouse.move(0, 0)
    await expect(tab.locator("summary .pill")).to_have_text(["0.30"] * 6)


async def test_it_can_be_read_on_a_phone_in_any_script_and_in_both_schemes(site, tab):
    word, arabic = "w" * 500, "أين طلبي؟ 42"
    await site.score(error="evaluators/a_rather_long_name.py:12: " + word)
    site.reload(code="mended", threshold=0.5)
    await site.score(error="evaluators/a_rather_long_name.py:13: it broke")
    await site.score(word, attributes={"release": word}, score=0.0, label=word, explanation=word, name=word)
    await site.score(times=200, attributes={"release": "v1"}, score=1)
    await site.score(arabic, times=200, attributes={"release": "v2"}, score=0, explanation=arabic)
    await site.score(None)
    await tab.set_viewport_size({"width": 400, "height": 700})
    for path in ("/preview", "/"):
        await tab.goto(site.url + path)
        await tab.evaluate("for (const row of document.querySelectorAll('details')) row.open = true")
        if path == "/":
            await tab.locator(".headline b").first.select_text()
            await expect(tab.locator("#live")).to_have_text("Paused while selecting")
        assert await tab.evaluate(OVERFLOWING) == []
        brightness = {}
        for scheme in ("light", "dark"):
            await tab.emulate_media(color_scheme=scheme)
            assert await tab.evaluate(FAINT) == []
            colour = await tab.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g)")
            brightness[scheme] = max(map(int, colour))
        assert brightness["dark"] < 50 < 200 < brightness["light"]
    for text in (".gist", ".said pre", ".why span"):
        await expect(tab.locator(text, has_text=arabic).first).to_have_css("direction", "rtl")


async def test_under_run_it_follows_a_slow_evaluator_a_rejecting_sink_and_a_lost_broker(
    kafka_project, apache_kafka, server, tab
):
    project, server.default = (
        kafka_project,
        Reply(400, body=json.dumps({"message": "no such tenant"}).encode()),
    )
    project.evaluator("slow", "import time\n\ndef evaluate(output):\n    time.sleep(0.5)\n    return 1\n")
    project.configure(
        sinks={"otlp": {"endpoint": server.http_url}},
        evaluators={"slow": {"python": "slow.py", "sandbox": {"isolation": "language"}}},
        tasks={"slow": {"sample": "100%", "evaluators": ["slow"]}},
    )
    daemon = await asyncio.to_thread(project.start)
    await tab.goto(daemon.url("page"))
    await expect(card(tab, "Kafka")).to_contain_text("Connected")

    await asyncio.to_thread(project.send, [answer() for _ in range(500)])
    await expect(tab.locator("#task-slow .notice")).to_contain_text("wait in its overflow topic")
    await expect(tab.locator("#task-slow .lead")).to_contain_text(re.compile(r"\d+ queued"))
    await expect(card(tab, "Lag")).to_contain_text(re.compile(r"[1-9]\d* s\d+ records? in overflow"))
    await expect(card(tab, "Sink otlp")).to_contain_text(
        re.compile("Failing.*400.*overflow topic", re.DOTALL)
    )
    await expect(tab.locator("#task-all .lead")).to_contain_text("500 scored")
    for task in ("all", "slow"):
        await expect(tab.locator(f"#task-{task} .funnel .legend")).to_have_text("500 seen 500 selected")

    apache_kafka.freeze()
    try:
        await expect(card(tab, "Kafka")).to_contain_text("Not connected")
        await expect(card(tab, "Lag")).to_contain_text("Unknown")
    finally:
        apache_kafka.thaw()
    server.default = Reply()
    await expect(card(tab, "Kafka")).to_contain_text("Connected")
    await expect(card(tab, "Sink otlp")).to_contain_text(re.compile(r"Working([5-9]\d\d|1,\d+) delivered"))
