"""One call to a judge, complete in itself, so that a replica with another config can make it."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from spanscore.config.judges import REASONING_OUTPUT_TOKENS
from spanscore.judges.audit import Guess, students_answer
from spanscore.judges.budget import Amounts, Limits
from spanscore.judges.failures import Tokens
from spanscore.judges.question import Question
from spanscore.tasks.scores import Judged, Usage

_MOST_FRAMING_TOKENS, _LIKELY_FRAMING_TOKENS = 1000, 150
"""The tokens of our own instructions, and of what a provider adds for the messages and the tool."""
_LIKELY_REPLY_TOKENS = 100
_LIKELY_BYTES_PER_TOKEN = 4


class JudgeConfig(Struct, frozen=True):
    judge: str
    provider: str
    question: Question
    limits: Limits
    price: tuple[float, float] | None
    """The price of a million input tokens, and of a million output tokens."""
    redact: tuple[str, ...]
    max_prompt_size: int
    may_grow_output: bool
    """`max_output_tokens` is only the default, and may be raised for a model that reasons."""

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6 if self.price else None

    def usage(self, tokens: Tokens) -> Usage | None:
        return Usage(*tokens, self.cost(*tokens)) if tokens and any(tokens) else None


class JudgeRequest(Struct, frozen=True):
    config: JudgeConfig
    texts: dict[str, str]
    """The variables, redacted where that is asked for."""
    has_student: bool = False
    guess: Guess | None = None

    def fallback(self) -> Judged | None:
        """For an audit, the student's answer, which is delivered if the model gives none."""
        guess = self.guess
        return students_answer(guess.label, guess.score) if guess and guess.audit_rate is not None else None

    def answered(self, result: Judged, kept_share: float) -> Judged:
        """The result to deliver. An audit's metadata has what `report` needs to correct the mean."""
        if result.error and (fallback := self.fallback()):
            return replace(fallback, usage=result.usage, seconds=result.seconds)
        if result.error or not self.has_student:
            return result
        metadata: dict[str, object] = {"answered_by": "model"}
        if (guess := self.guess) and guess.audit_rate is not None:
            rate = guess.audit_rate * kept_share
            metadata |= {"student_label": guess.label, "student_score": guess.score, "audit_rate": rate}
        return replace(result, metadata=metadata)

    def with_limits(self, limits: Limits) -> Self:
        if limits == self.config.limits:
            return self
        return replace(self, config=replace(self.config, limits=limits))

    def with_room_to_reason(self) -> Self:
        question = replace(self.config.question, max_output_tokens=REASONING_OUTPUT_TOKENS)
        return replace(self, config=replace(self.config, question=question))

    def prompt_size(self) -> int:
        """In bytes, without the fences."""
        question = self.config.question
        parts = [*question.wording, *(self.texts[name] for name in question.variables)]
        return sum(len(part.encode()) for part in parts)

    def likely_tokens(self) -> tuple[int, int]:
        """Input and output tokens, estimated without a tokenizer."""
        taken = self.prompt_size() // _LIKELY_BYTES_PER_TOKEN + _LIKELY_FRAMING_TOKENS
        return taken, min(_LIKELY_REPLY_TOKENS, self.config.question.max_output_tokens)

    def charge(self) -> Amounts:
        """The most that the call can cost: no token is shorter than a byte."""
        question = self.config.question
        framing = (
            _MOST_FRAMING_TOKENS + 80 * len(question.variables) + 2 * len(str(question.choices).encode())
        )
        return self.config.limits.charge(self.prompt_size() + framing + question.max_output_tokens)
