"""The ways in which a call to a provider fails, and which of them an error response means. Pure."""

import re
from typing import TYPE_CHECKING, Any, TypeAlias

from spanscore.spans.values import parse_json

if TYPE_CHECKING:  # It imports aiohttp, which a run without judges does not need.
    from spanscore.util.http import HttpResponse

Tokens: TypeAlias = tuple[int, int] | None
"""Input and output tokens. None if what was billed is unknown, so that the most is assumed."""

UNBILLED = (0, 0)


class BadAnswer(Exception):
    """This call has no score, and the same call would fare no better. Other calls go on."""


class RequestRefused(BadAnswer):
    """The provider turned the request down before any model saw it."""


class Unavailable(Exception):
    """The same call may succeed later. The reason is logged, so it holds nothing that the provider said."""

    def __init__(self, reason: str, tokens: Tokens, *, wait: float = 0.0, is_overload: bool = False) -> None:
        super().__init__(reason)
        self.tokens = tokens
        self.wait = wait
        self.is_overload = is_overload


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_OVERLOADED = (429, 503, 529)
_STATUS_OF_CODE = {
    400: _pattern("invalid_request|invalid_argument|context_length|content_filter|content_policy|too_large"),
    401: _pattern("authentication|invalid_api_key"),
    403: _pattern("permission"),
    404: _pattern("not_found"),
    429: _pattern("rate_?limit"),
    529: _pattern("overloaded"),
}
# Messages can quote the prompt, and ordinary rate limits link to billing pages. So codes are
# searched, and a message counts only by how it begins.
_ACCOUNT_CODE = _pattern(
    "insufficient_(quota|balance)|credit|billing|(spend|usage)_limit|on_hold|budget_exceeded"
)
_ACCOUNT_MESSAGE = _pattern(
    r"[\w' ]{0,50}(credit balance|usage limits?|spend(ing)? limit|insufficient (credits|balance)|on hold"
    "|key limit exceeded|billing (is not|hard limit)|budget has been exceeded)"
)
_BAD_KEY_MESSAGE = _pattern("(api key not valid|api key expired|incorrect api key)")
_ONE_JOB_IF = {
    403: _pattern(
        r"^(?!.*\bscopes?\b).*(model|deployment|flagged|moderation|guardrail|content.(filter|policy)"
        "|specified resource)"
    ),
    404: _pattern("model|deployment|no endpoints found"),
    429: _pattern("request (is )?too large|request_too_large|tokens must be reduced"),
}
"""By status, the messages that fail only this job. Retrying would not help it, and would hold up the rest."""
_FIX_OF_STATUS = {401: "; check api_key", 403: "; check api_key", 404: "; check base_url"}
_FIX_OF_MESSAGE = {
    _pattern(r"\b(temperature|top_p|top_k)\b"): "take that setting out of the judge's options",
    _pattern(r"tool_choice|function (tools|calling)|forced tool"): "set constrain_with: json_schema",
    _pattern(r"response_format|json_schema|output_config|structured output"): "set constrain_with: tool",
    _pattern(r"max_completion_tokens.*instead"): "set max_tokens_field: max_completion_tokens",
    _pattern(r"too large|context.(length|window)"): "shorten the prompt, or lower max_output_tokens",
}
_ASKED_WAIT = _pattern(r"retry after (\d{1,9}) seconds")


def failure_of(response: "HttpResponse", secrets: list[str]) -> RequestRefused | Unavailable:
    """For an error status, or a 200 whose body holds an error, as OpenRouter sends once a model has begun."""
    text = response.body.decode(errors="replace")
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    codes, message = _error_in(text)
    status = _status_of(codes) if response.status == 200 else response.status
    if status == 402 or _ACCOUNT_CODE.search(codes) or _ACCOUNT_MESSAGE.match(message):
        reason = f"HTTP {status}; the account has no credit or quota left, so check its billing"
        return Unavailable(reason, UNBILLED)
    if _BAD_KEY_MESSAGE.match(message):
        return Unavailable(f"HTTP {status}; check api_key", UNBILLED)
    said = f"{message[:300]} ({codes})" if codes else message[:300]
    if status in (400, 413, 422) or (status in _ONE_JOB_IF and _ONE_JOB_IF[status].search(said)):
        fix = next((f"; {fix}" for pattern, fix in _FIX_OF_MESSAGE.items() if pattern.search(said)), "")
        return RequestRefused(f"the provider refused the request: {said}{fix}")
    asked = _ASKED_WAIT.search(message)
    return Unavailable(
        f"HTTP {status}{_FIX_OF_STATUS.get(status, '')}",
        UNBILLED if status < 500 or status in _OVERLOADED else None,
        wait=response.retry_after or (float(asked[1]) if asked else 0.0),
        is_overload=status in _OVERLOADED,
    )


def _error_in(text: str) -> tuple[str, str]:
    """The error's codes, and its message on one line."""
    error: Any = parse_json(text)
    for key in ("choices", 0, "error"):  # Gemini wraps an error in a list, and OpenRouter in a choice.
        if isinstance(error, dict) and error.get(key):
            error = error[key]
        elif isinstance(error, list) and error and key == 0:
            error = error[0]
    if not isinstance(error, dict):
        error = {"message": error if isinstance(error, str) else text}
    details = error.get("details")
    codes = [error.get("code"), error.get("type"), isinstance(details, dict) and details.get("error_code")]
    message = str(error.get("message") or error.get("detail") or text)
    return " ".join(f"{code!s:.80}" for code in codes if code), " ".join(message[:2000].split())


def _status_of(codes: str) -> int:
    if found := re.match(r"[45]\d\d\b", codes):
        return int(found[0])
    return next((status for status, pattern in _STATUS_OF_CODE.items() if pattern.search(codes)), 502)
