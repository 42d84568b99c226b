from playwright.async_api import expect

MARKUP = '</pre><script>document.title="ran"</script><img src="/x" onerror="document.title=1">{{ 7 * 7 }}'


async def test_span_text_stays_text_and_nothing_comes_from_outside(site, tab):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    await tab.goto(site.url)
    text = {"label": MARKUP, "explanation": MARKUP, "name": MARKUP}
    span = await site.score(MARKUP, attributes={"release": MARKUP, "session.id": MARKUP}, score=0.1, **text)
    await tab.locator("summary").click()  # It came with a refresh.
    await expect(tab.locator("pre").first).to_have_text(MARKUP)
    link = f"https://traces.example/trace/{span.trace_id.hex()}?span={span.span_id.hex()}"
    await expect(tab.get_by_role("link", name="Open the trace")).to_have_attribute("href", link)
    for path in ("/", "/preview"):
        await tab.goto(site.url + path)
        await expect(tab.locator("pre").first).to_have_text(MARKUP)
        assert await tab.locator("main script, main img").count() == 0
        assert await tab.title() == "spanscore"
    assert all(url.startswith(site.url) for url in requests)
    assert tab.complaints == []


async def test_a_refresh_keeps_what_is_being_read(site, tab):
    await site.score("the first answer\n" + "and more\n" * 100, score=0.0)
    await tab.set_viewport_size({"width": 1000, "height": 400})
    await tab.goto(site.url)
    await tab.locator("summary").click()
    await tab.evaluate("scrollTo(0, 300); document.querySelector('pre').scrollTop = 50")
    place = await tab.locator("pre").first.bounding_box()

    await site.score("later", times=20, score=0.2)
    await expect(tab.locator(".lead")).to_contain_text("21 scored")
    await expect(tab.locator("details[open] pre").first).to_contain_text("the first answer")
    assert await tab.locator("pre").first.bounding_box() == place
    assert await tab.evaluate("document.querySelector('pre').scrollTop") == 50

    await tab.locator("summary").click()
    await tab.locator(".headline b").select_text()
    selected = await tab.evaluate("String(getSelection())")
    await site.score(times=100, score=1.0)
    await expect(tab.locator("#live")).to_have_text("Paused while selecting")
    assert await tab.evaluate("String(getSelection())") == selected == "0.19"

    await tab.evaluate("getSelection().removeAllRanges()")
    await expect(tab.locator(".headline b")).to_have_text("0.86")
    await expect(tab.locator("summary .pill")).to_have_text(["0.20"] * 6)
    assert tab.complaints == []

    await site.running.aclose()
    await expect(tab.locator("#live")).to_have_text("Not answering")


async def test_it_fits_a_phone_and_follows_the_colour_scheme(site, tab):
    word = "w" * 500
    await site.score(word, attributes={"release": word}, score=0.0, label=word, explanation=word, name=word)
    await site.score(error=word)
    await tab.set_viewport_size({"width": 340, "height": 700})
    for path in ("/preview", "/"):
        await tab.goto(site.url + path)
        await tab.locator("summary").first.click()
        widest = (
            "Math.max(...[...document.querySelectorAll('body *')].map(e => e.getBoundingClientRect().right))"
        )
        assert await tab.evaluate(widest) <= 340
    brightness = {}
    for scheme in ("light", "dark"):
        await tab.emulate_media(color_scheme=scheme)
        colour = await tab.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g)")
        brightness[scheme] = max(map(int, colour))
    assert brightness["dark"] < 50 < 200 < brightness["light"]
