import re

from spanscore.commands.preview import preview_payloads
from spanscore.config.windows import Windows
from spanscore.observe.page.render import render_preview
from tests.support.otlp import make_request
from tests.support.plans import plan_from
from tests.support.traces import make_trace


def test_the_preview_counts_windows_that_are_incomplete_or_too_large_and_names_a_session(tmp_path):
    tasks = "\n".join(f"{s}: {{scope: {s}, sample: 1%, evaluators: [e]}}" for s in ("trace", "session"))
    traces = [make_trace(session="chat-7"), make_trace()[:-1], make_trace(children=20_000)]
    plan = plan_from(tmp_path, tasks, e=lambda output: ())
    page = render_preview(plan, preview_payloads(plan, list(map(make_request, traces)), windows=Windows()))
    text = " ".join(re.sub("<.*?>", " ", page).split())
    assert "3 seen 0 filtered 1 incomplete 1 too large 1 matched" in text
    assert "session chat-7" in text
