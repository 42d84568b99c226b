import json
import os
import ssl
import threading

import pytest
import trustme

from spanscore.spans.subject import OWN_TRACE_PREFIX
from spanscore.tasks.scores import Usage
from spanscore.util.errors import BadInput
from tests.support.daemon import spanscore
from tests.support.otlp_server import OtlpServer
from tests.support.provider import GOOD, Answer, Provider, ask


@pytest.mark.parametrize(
    ("through", "path", "key_header", "constraint"),
    [
        ({}, "/chat/completions", "authorization", "response_format"),
        ({"constrain_with": "tool"}, "/chat/completions", "authorization", "tool_choice"),
        (
            {"api": "azure"},
            "/openai/deployments/m/chat/completions?api-version=2024-10-21",
            "api-key",
            "response_format",
        ),
        ({"api": "anthropic"}, "/v1/messages", "authorization", "output_config"),
        ({"api": "anthropic", "constrain_with": "tool"}, "/v1/messages", "authorization", "tool_choice"),
    ],
)
async def test_each_api_gives_a_score_with_its_usage(
    make_judge, provider, through, path, key_header, constraint
):
    judge = await make_judge(
        through=through, price={"input": 1000, "output": 5000}, options={"temperature": 0}
    )
    result = await ask(judge)
    assert (result.score, result.label, result.explanation) == (1, "good", "It is fine.")
    assert result.usage == Usage(100, 20, cost=0.2)
    (call,) = provider.calls
    assert call.path == path
    assert call.headers[key_header].endswith("key-8675309")
    assert constraint in call.body
    assert call.headers["traceparent"].startswith(f"00-{OWN_TRACE_PREFIX.hex()}")
    assert (call.body["model"], call.body["temperature"]) == ("m", 0)
    assert ("anthropic-version" in call.headers) == ("anthropic" in through.values())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer({"label": "excellent"}), "gave 'excellent'"),
        (Answer({"label": ["good"]}), "gave ['good']"),
        (Answer({"explanation": "good"}), "gave None"),
        (Answer("I think it is good."), "not a JSON object"),
        (Answer({"label": "good"}, stop="length"), "cut off"),
        (Answer({"label": "good"}, refusal="I cannot."), "refused"),
        (Answer({"label": "good"}, stop="content_filter"), "content filter"),
        (Answer(body="<html>Sign in</html>"), "not a reply"),
        (Answer(status=404, body='{"error": "no such model"}'), "no such model"),
        (Answer(body='{"choices": []}'), "not a JSON object"),
        (
            Answer(status=400, body='{"error": {"message": "context too long for key-8675309"}}'),
            "too long for [secret]",
        ),
    ],
)
async def test_a_bad_reply_is_an_error_and_is_not_paid_for_twice(make_judge, provider, answer, message):
    provider.default = answer
    result = await ask(await make_judge())
    assert (result.score, result.label, result.error.type, len(provider.calls)) == (None, None, "judge", 1)
    assert message in result.error.message


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_the_environments_credentials_go_only_to_the_environments_host(
    make_judge, provider, monkeypatch, api
):
    for name in ("API_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{api.upper()}_{name}", "ambient")
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", "x-secret: ambient")
    monkeypatch.delenv(f"{api.upper()}_BASE_URL", raising=False)
    await ask(await make_judge(through={"api": api, "api_key": None}))
    assert "ambient" not in str(provider.calls[0].headers)
    monkeypatch.setenv(f"{api.upper()}_BASE_URL", provider.url)
    await ask(await make_judge(through={"api": api, "api_key": None, "base_url": None}))
    assert "ambient" in str(provider.calls[1].headers)


async def test_a_missing_key_is_named_before_any_call(make_judge, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    judge = await make_judge(through={"api_key": None, "base_url": None})
    with pytest.raises(BadInput, match=r"providers\.main\.api_key is missing"):
        judge.executor.connect("main")


async def test_a_redirect_is_not_followed(make_judge, provider):
    provider.script(Answer(status=307, headers={"Location": f"{provider.url}/elsewhere"}))
    await ask(await make_judge())
    assert [call.path for call in provider.calls] == ["/chat/completions"] * 2


async def test_calls_can_be_exported_as_spans_without_their_text(make_judge, provider):
    with OtlpServer() as server:
        judge = await make_judge(through={"export_spans": {"endpoint": server.http_url}})
        await ask(judge, "confidential")
        await judge.executor.__aexit__()
        (span,) = server.spans
    attributes = {attribute.key: attribute.value for attribute in span.attributes}
    assert (span.name, attributes["gen_ai.usage.input_tokens"].int_value) == ("chat m", 100)
    assert span.trace_id.hex() in provider.calls[0].headers["traceparent"]
    assert "confidential" not in str(span)


async def test_a_header_stands_in_for_the_key_and_is_masked_like_one(make_judge, provider):
    provider.default = Answer(status=400, body='{"error": "bad request from Bearer t0k3n-8675309"}')
    through = {"api": "azure", "api_key": None, "headers": {"Authorization": "Bearer t0k3n-8675309"}}
    assert "8675309" not in (await ask(await make_judge(through=through))).error.message
    headers = provider.calls[0].headers
    assert (headers["authorization"], headers.get("api-key")) == ("Bearer t0k3n-8675309", None)


@pytest.mark.parametrize(
    ("api", "base", "path"),
    [
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1/chat/completions?team=a", "/v1/chat/completions?team=a"),
        ("azure", "/openai/v1/", "/openai/v1/chat/completions"),
        ("azure", "/openai", "/openai/deployments/a%20b%2Fc/chat/completions?api-version=2024-10-21"),
        (
            "azure",
            "/gateway/",
            "/gateway/openai/deployments/a%20b%2Fc/chat/completions?api-version=2024-10-21",
        ),
        ("azure", *["/openai/deployments/d/chat/completions?api-version=2025-01-01"] * 2),
        ("anthropic", "/v1", "/v1/messages"),
        ("anthropic", "/anthropic/", "/anthropic/v1/messages"),
    ],
)
async def test_no_part_of_the_path_is_doubled(make_judge, provider, api, base, path):
    await ask(await make_judge(through={"api": api, "base_url": provider.url + base}, model="a b/c"))
    assert [call.path for call in provider.calls] == [path]


@pytest.mark.parametrize("stop", ["schema_enforcement_failed", "pause_turn", "refusal"])
async def test_a_reply_that_anthropic_says_to_discard_is_not_scored(make_judge, provider, stop):
    provider.default = Answer(GOOD.verdict, stop=stop)
    result = await ask(await make_judge(through={"api": "anthropic"}))
    assert (result.score, result.error.type, result.usage) == (None, "judge", Usage(100, 20))


async def test_content_may_be_a_list_of_parts(make_judge, provider):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": '{"label": "good"}'}]
    provider.default = Answer(body=json.dumps({"choices": [{"message": {"content": parts}}]}))
    assert (await ask(await make_judge())).score == 1


async def attempt(judge):
    return await judge.executor.connect("main").call(judge.request({"output": "a"}))


async def test_a_call_that_timed_out_may_have_been_billed(make_judge, provider):
    provider.default = Answer(held_until=threading.Event())
    failed = await attempt(await make_judge(through={"timeout": "0.1s"}))
    assert (str(failed.result), failed.tokens) == ("no answer within 0.1 s", None)


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
async def test_calls_go_through_the_environments_proxy(make_judge, provider, monkeypatch, variable):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, provider.url)
    host = provider.url.replace("127.0.0.1", "127.0.0.2")  # Only 127.0.0.1 bypasses the proxy.
    assert (await ask(await make_judge(through={"base_url": host}))).score == 1
    assert provider.calls[0].path == f"{host}/chat/completions"


async def test_a_certificate_is_trusted_only_if_the_system_or_the_environment_says_so(make_judge, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(tls=context) as secure:
        failed = await attempt(await make_judge(through={"base_url": secure.url}))
        assert ("untrusted certificate" in str(failed.result), failed.tokens) == (True, (0, 0))
        (tmp_path / "rows.jsonl").write_text('{"output": "a"}')
        trusting = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        spanscore("eval", "rows.jsonl", "--evaluator", "j", cwd=tmp_path, env=trusting)
        assert len(secure.calls) == 1


async def test_the_exporters_standard_credentials_go_only_to_the_standard_endpoint(make_judge, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=ambient")
    with OtlpServer() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.http_url)
        for export in ({"endpoint": server.http_url, "headers": {"x-own": "own"}}, {}):
            judge = await make_judge(through={"export_spans": export})
            await ask(judge)
            await judge.executor.__aexit__()
        sent = [(request.headers.get("x-key"), request.headers.get("x-own")) for request in server.requests]
    assert sent == [(None, "own"), ("ambient", None)]
