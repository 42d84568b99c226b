"""One judgement to be made, with all that it takes, so that any replica on any plan can make it."""

from msgspec import Struct
from msgspec.structs import replace

from spanscore.judges.attempt import Tokens
from spanscore.judges.budget import Amounts, Limits
from spanscore.judges.question import Question
from spanscore.tasks.scores import Usage

_FRAMING_TOKENS = 1000
"""Covers our instructions, and what a provider adds for the messages and the tool."""


class JudgeConfig(Struct, frozen=True):
    judge: str
    provider: str
    question: Question
    limits: Limits
    price: tuple[float, float] | None
    """For a million tokens in, and a million out."""
    redact: tuple[str, ...]
    max_prompt_size: int

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6 if self.price else None

    def usage(self, tokens: Tokens) -> Usage | None:
        return Usage(*tokens, self.cost(*tokens)) if tokens and any(tokens) else None


class JudgeRequest(Struct, frozen=True):
    config: JudgeConfig
    texts: dict[str, str]
    """The variables, redacted where that is asked for."""

    def under(self, limits: Limits) -> "JudgeRequest":
        return JudgeRequest(replace(self.config, limits=limits), self.texts)

    def prompt_size(self) -> int:
        """In bytes, without the fences."""
        question = self.config.question
        parts = [*question.wording, *(self.texts[name] for name in question.variables)]
        return sum(len(part.encode()) for part in parts)

    def charge(self) -> Amounts:
        """The most that a call can cost: no token is shorter than a byte."""
        question = self.config.question
        framing = _FRAMING_TOKENS + 80 * len(question.variables) + 2 * len(str(question.choices).encode())
        return self.config.limits.charge(self.prompt_size() + framing + question.max_output_tokens)
