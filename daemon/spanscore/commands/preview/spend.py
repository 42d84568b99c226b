"""Estimates what a judge's binding would spend in a day, from the pace and the size of what it matched."""

from spanscore.commands.preview.report import Spend
from spanscore.judges.evaluator import Judge
from spanscore.judges.question import as_text
from spanscore.judges.request import JudgeRequest
from spanscore.tasks.selection import Calls

_DAY_NS = 86_400 * 10**9
_BYTES_PER_TOKEN = 4
_FRAMING_TOKENS = 150
_REPLY_TOKENS = 100


class SpendProbe:
    def __init__(self, judge: Judge, share: float) -> None:
        """`share` is the part of the calls seen here that the daemon's sampling would keep."""
        self._terms = judge.terms
        self._share = share
        self._calls = self._prompt_bytes = 0
        self._first_ns, self._last_ns = 2**64, 0

    def observe(self, calls: Calls) -> None:
        for arguments, target in zip(calls.arguments, calls.targets, strict=True):
            texts = {name: as_text(value) for name, value in arguments.items()}
            self._calls += 1
            self._prompt_bytes += JudgeRequest(self._terms, texts).prompt_size()
            if target.end_ns:
                self._first_ns = min(self._first_ns, target.end_ns)
                self._last_ns = max(self._last_ns, target.end_ns)

    def report(self) -> Spend | None:
        if not self._calls:
            return None
        tokens_in = self._prompt_bytes // self._calls // _BYTES_PER_TOKEN + _FRAMING_TOKENS
        tokens_out = min(_REPLY_TOKENS, self._terms.question.max_output_tokens)
        period_ns, limits = max(0, self._last_ns - self._first_ns), self._terms.limits
        caps = [limits.calls, limits.tokens and limits.tokens // (tokens_in + tokens_out)]
        return Spend(
            seconds_seen=period_ns / 1e9,
            calls_a_day=round((self._calls - 1) * self._share * _DAY_NS / period_ns) if period_ns else None,
            affordable_calls=min((cap for cap in caps if cap is not None), default=None),
            tokens_a_call=tokens_in + tokens_out,
            cost_of_a_call=self._terms.cost(tokens_in, tokens_out),
        )
