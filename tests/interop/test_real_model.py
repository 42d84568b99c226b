"""Judges ask a real model behind a real server. It is too small to judge well, so we test the protocol."""

import json

import pytest

from spanscore.config.load import load_config
from spanscore.judges.evaluator import load_judge
from spanscore.judges.executor import JudgeExecutor
from tests.interop.llama_server import CONTEXT_TOKENS, KEY, MODEL, serving
from tests.support.daemon import Project, answer, spanscore
from tests.support.provider import judge

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

CHOICES = {"polite": 1, "curt": 0.5, "rude": 0}
REPLIES = ["Thank you, have a nice day!", "Go away."]
TOO_LONG = "word " * 2 * CONTEXT_TOKENS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("llama")) as url:
        yield url


def sections(url, *, provider=None, examples=(), **settings):
    usual = {
        "model": MODEL,
        "template": "Is this reply polite? {output}",
        "choices": CHOICES,
        "budget": {"tokens_per_day": 1_000_000},
        "max_output_tokens": 200,
        # Left alone, so small a model may repeat itself until it is cut off.
        "options": {"temperature": 0, "frequency_penalty": 1},
    }
    main = {"api": "openai", "base_url": url, "api_key": KEY, "concurrency": 1, "timeout": "2m"}
    return {
        "providers": {"main": main | (provider or {})},
        "evaluators": {"tone": judge(**usual | settings) | {"examples": list(examples)}},
        "tasks": {"all": {"sample": "100%", "evaluators": ["tone"]}},
    }


@pytest.fixture
def command(tmp_path, server):
    def run(*arguments, **settings):
        (tmp_path / "spanscore.yaml").write_text(json.dumps(sections(server, **settings)))
        return spanscore(*arguments, cwd=tmp_path, timeout=400)

    return run


@pytest.fixture
def scores_of(tmp_path, command):
    """One score for each text, in order, from `spanscore eval`."""

    def evaluate(*texts, **settings):
        (tmp_path / "rows.json").write_text(json.dumps([{"output": text} for text in texts]))
        done = command("eval", "rows.json", "--format", "jsonl", **settings)
        scores = sorted(map(json.loads, done.stdout.splitlines()), key=lambda score: score["row"])
        assert len(scores) == len(texts), done.stderr
        return scores

    return evaluate


def test_the_server_holds_the_model_to_labels_that_it_would_never_pick(scores_of):
    choices = {"zq-7 é": 0.25, "xv/9 好": 0.75}
    for score in scores_of(*REPLIES, choices=choices):
        assert (score.get("label"), score.get("score")) in choices.items(), score
        assert score["explanation"]


def test_a_range_gives_a_score_within_it_or_an_error(scores_of):
    scores = scores_of(*REPLIES, choices=None, range=[0, 10])
    given = [score["score"] for score in scores if not score.get("error")]
    assert given, scores
    assert all(0 <= number <= 10 for number in given)

    # The schema holds the model to a number, and the bounds are left to us.
    [score] = scores_of(REPLIES[0], choices=None, range=[0.123451, 0.123452], max_output_tokens=400)
    if score.get("error"):
        assert "for a score from 0.123451 to 0.123452" in score["error"]["message"]
    else:
        assert 0.123451 <= score["score"] <= 0.123452


def test_usage_is_priced_and_never_above_what_was_reserved(tmp_path, scores_of):
    # The emoji take three tokens each, which is enough to pass a reserve that counted characters.
    texts = ["Thanks.", "ありがとう、谢谢，감사합니다。🙂" * 5, "龘靐齉爩鱻麤" * 10, "🫠🧬🪼🛞" * 160]  # noqa: RUF001
    scores = scores_of(*texts, max_output_tokens=8, price={"input": 2, "output": 10})

    settings = load_config(tmp_path / "spanscore.yaml").settings
    tone = load_judge("tone", settings.evaluators["tone"].judge, {}, JudgeExecutor(settings.providers))
    for text, score in zip(texts, scores, strict=True):
        taken, given = score["usage"]["input_tokens"], score["usage"]["output_tokens"]
        assert len(text) < taken
        assert 0 < given <= 8
        assert taken + given <= tone.request({"output": text}).charge().tokens
        assert score["usage"]["cost"] == pytest.approx((2 * taken + 10 * given) / 1e6)


def test_a_reply_that_is_cut_off_is_no_score(scores_of):
    [score] = scores_of(REPLIES[0], max_output_tokens=3)
    assert score.get("score") is None
    assert score["error"] == {"type": "judge", "message": "the reply was cut off; raise max_output_tokens"}


def test_a_prompt_beyond_the_context_is_an_error_that_spoils_no_other(scores_of):
    refused, scored = scores_of(TOO_LONG, REPLIES[0])
    assert (refused.get("score"), refused["error"]["type"]) == (None, "judge")
    assert "context size" in refused["error"]["message"]
    assert scored["label"] in CHOICES


def test_text_in_place_of_a_tool_call_is_no_score(scores_of):
    """The server ignores a `tool_choice` that names a tool, and this model calls none unforced."""
    [score] = scores_of(REPLIES[0], provider={"constrain_with": "tool"})
    assert (score.get("score"), score["error"]["type"]) == (None, "judge")
    assert score["usage"]["output_tokens"]


def test_check_runs_a_judges_examples(command):
    examples = [
        {"given": {"output": REPLIES[0]}, "expect": {"score": 1}},
        {"given": {"output": TOO_LONG}, "expect": {"error": "judge"}},
    ]
    done = command("check", "--judges", examples=examples, choices={"polite": 1, "rude": 1})
    assert (done.returncode, "tone: 2 of 2 examples pass" in done.stdout) == (0, True), done.stderr


def test_check_gives_up_on_a_wrong_key_and_does_not_show_it(command):
    examples = [{"given": {"output": REPLIES[0]}, "expect": {"score": 1}}]
    done = command("check", "--judges", examples=examples, provider={"api_key": "wrong-5550199"})
    assert done.returncode == 1
    assert "gave up waiting for the provider: HTTP 401; check api_key" in done.stderr
    assert "5550199" not in done.stdout + done.stderr


def test_the_daemon_judges_spans_and_counts_the_servers_tokens(tmp_path, apache_kafka, server):
    with Project(tmp_path, apache_kafka) as project:
        project.configure(**sections(server))
        daemon = project.start()
        project.wait_scored(project.send(map(answer, REPLIES)), timeout=300, evaluator="tone")

        scores = project.scores()
        assert [(score["label"], score["score"]) in CHOICES.items() for score in scores] == [True, True]
        for way in ("input", "output"):
            reported = sum(score["usage"][f"{way}_tokens"] for score in scores)
            assert daemon.metric("judge_tokens_total", direction=way) == reported
        assert KEY not in daemon.log_text()
