"""Error bodies as the providers document them."""

import json

import pytest

from spanscore.judges.failures import RequestRefused, Unavailable, failure_of
from spanscore.util.http import HttpResponse


def read(status, message, **fields):
    body = json.dumps({"error": {"message": message, **fields}})
    return failure_of(HttpResponse(status, "application/json", body.encode(), 0.0), [])


@pytest.mark.parametrize(
    ("status", "message", "fields"),
    [
        (429, "You exceeded your current quota", {"type": "insufficient_quota"}),
        (429, "No", {"code": "credit_balance_exhausted"}),
        (429, "No", {"code": "project_spend_limit_exceeded"}),
        (429, "No", {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (400, "Your credit balance is too low to access the API", {"type": "invalid_request_error"}),
        (400, "You have reached your specified API usage limits.", {"type": "invalid_request_error"}),
        (403, "Key limit exceeded", {"code": 403}),
        (402, "No", {}),
        (200, "No", {"code": 402}),
    ],
)
def test_exhausted_credit_is_named_and_jobs_wait(status, message, fields):
    failure = read(status, message, **fields)
    assert (type(failure), failure.is_overload, failure.tokens) == (Unavailable, False, (0, 0))
    assert "no credit" in str(failure)


@pytest.mark.parametrize(
    ("status", "message", "fields", "reason"),
    [
        (429, "Rate limit reached for m on RPM. Add a payment method at example.com/billing", {}, "HTTP 429"),
        (200, "Slow down", {"code": 429}, "HTTP 429"),
        (200, "Overloaded", {"type": "overloaded_error"}, "HTTP 529"),
        (200, "Something broke", {}, "HTTP 502"),
        (403, "Country, region, or territory not supported", {}, "HTTP 403; check api_key"),
        (
            403,
            "You have insufficient permissions. Missing scopes: model.request",
            {},
            "HTTP 403; check api_key",
        ),
        (400, "API key not valid. Please pass a valid API key.", {}, "HTTP 400; check api_key"),
        (404, "Resource not found", {}, "HTTP 404; check base_url"),
    ],
)
def test_a_fault_of_the_provider_makes_jobs_wait_and_quotes_nothing(status, message, fields, reason):
    failure = read(status, message, **fields)
    assert (type(failure), str(failure)) == (Unavailable, reason)


@pytest.mark.parametrize(
    ("status", "message", "fields", "said"),
    [
        (413, "Request too large for model m. Upgrade at example.com/billing", {}, "shorten the prompt"),
        (403, "Your input was flagged", {"metadata": {"flagged_input": "my credit balance"}}, "flagged"),
        (422, "Invalid input: {'content': 'my credit balance is wrong'}", {}, "Invalid input"),
        (403, "Your API key does not have permission to use the specified resource.", {}, "permission"),
        (200, "The prompt is longer than the context length", {"code": 400}, "shorten the prompt"),
        (400, "`temperature` is deprecated for this model.", {}, "out of the judge's options"),
        (
            400,
            "Thinking may not be enabled when tool_choice forces tool use.",
            {},
            "constrain_with: json_schema",
        ),
        (400, "'response_format' of type 'json_schema' is not supported", {}, "constrain_with: tool"),
        (400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.", {}, "max_tokens_field"),
    ],
)
def test_a_fault_of_one_request_ends_it_with_the_fix(status, message, fields, said):
    failure = read(status, message, **fields)
    assert (type(failure), said in str(failure)) == (RequestRefused, True)


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"[]", b"[1]", b"null", b'{"error": [[]]}', b"<html>", b'{"choices": 1}']
)
def test_any_body_can_be_read(body):
    assert str(failure_of(HttpResponse(500, "", body, 0.0), [])) == "HTTP 500"
