import asyncio
import re

import pytest

from spanscore.commands.dev.ticker import Screen, Ticker
from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Result, failed
from tests.support.plans import plan_from

TARGET = Target(b"", b"\xaa" * 16, b"\xbb" * 8, session_id="chat\x1b[2J-1")


@pytest.fixture
def shown(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    async def lines_for(outcomes, scope="span", printed=""):
        plan = plan_from(
            tmp_path, f"t: {{scope: {scope}, sample: 100%, evaluators: [e]}}", e=lambda output: ()
        )
        ticker, done = Ticker(Screen()), asyncio.Event()
        ticker.evaluated("e", Evaluated([], [], printed))
        ticker.delivered(Calls(plan.bindings()[0], [], [TARGET] * len(outcomes)), outcomes)
        done.set()
        await ticker.run("http://page", pytest.fail, done)
        return capsys.readouterr().out.splitlines()

    return lines_for


async def test_users_text_stays_one_line_of_text(shown):
    text = "[bold]a\x1b]0;title\x07\r\nb\u202e\x9b :smile:"
    (line,) = await shown([(Result(0.5, text, text + "z" * 10_000, name=text),)])
    assert line.isprintable()
    assert r"[bold]a\x1b]0;title\x07 b\u202e\x9b :smile:" in line
    assert len(line) < 600


@pytest.mark.parametrize(
    ("scope", "about"),
    [("span", "span bbbbbbbb"), ("trace", "trace aaaaaaaa"), ("session", r"session chat\x1b[2J-1")],
)
async def test_a_line_names_what_was_scored(shown, scope, about):
    (line,) = await shown([(Result(1.0),)], scope)
    assert line.endswith(about)


async def test_what_an_evaluator_prints_is_shown_as_text(shown):
    assert await shown([], printed="  one\n[red]\x1b[2J\n") == ["e |   one", r"e | [red]\x1b[2J"]


async def test_a_flood_is_counted_and_hides_no_rare_failure(shown):
    *lines, notice = await shown(
        [(Result(1.0),)] * 20_000 + [(Result(0.0, "rare"),), failed("timeout", "slow")]
    )
    assert len(lines) <= 300
    assert "rare" in lines[-2]
    assert "error timeout" in lines[-1]
    assert int(re.search(r"and ([\d,]+) more", notice)[1].replace(",", "")) == 20_002 - len(lines)
