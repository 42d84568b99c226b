"""Chats that are spread over many numbered attributes, of which an SDK keeps only so many."""

from collections.abc import Callable

from spanscore.spans.envelopes import Prompt
from spanscore.spans.messages import ChatMessage, is_plain, listed, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import decode_value, numbered_items, unflatten
from spanscore.spans.view import SpanView

_QUICK_MESSAGES = 64
_USER = b"\x0a\x04user"
_ASSISTANT = b"\x0a\x09assistant"
_NOT_USER = (_ASSISTANT, b"\x0a\x04tool")


def flat_list(span: SpanView, prefix: str) -> list[Value]:
    if not span.mentions(prefix):
        return []
    found = unflatten(span.attributes_under(prefix), prefix)
    return numbered_items(found) if type(found) is dict else listed(found)


def whole_list(span: SpanView, prefix: str) -> list[Value] | None:
    """None if the list is absent, or if some of it may be among the dropped attributes."""
    return None if span.dropped_attributes else flat_list(span, prefix) or None


class FlatChat:
    """One convention's keys: `inputs` and `outputs` come before a message's number, and `infix` after it."""

    def __init__(self, inputs: str, outputs: str, infix: str, as_message: Callable[[Value], Value]) -> None:
        self._inputs, self._outputs, self._as_message = inputs, outputs, as_message
        starts = [f"{inputs}{index}." for index in range(_QUICK_MESSAGES + 1)]
        self._starts = [start.encode() for start in starts]
        self._roles = [f"{start}{infix}role" for start in starts]
        self._contents = [f"{start}{infix}content" for start in starts]
        self._answer = f"{outputs}0.{infix}content"
        self._second_role, self._second = f"{outputs}1.{infix}role", f"{outputs}1.{infix}content"
        self._answer_role = f"{outputs}0.{infix}role"

    def prompt(self, span: SpanView) -> Prompt | None:
        if not (items := flat_list(span, self._inputs)):
            return None
        prompt = Prompt(list(map(self._as_message, items)))
        if span.dropped_attributes:
            prompt.lost_start, prompt.lost_end = self.lost_start(span), not self._kept_end(span)
        return prompt

    def answers(self, span: SpanView) -> list[ChatMessage]:
        return [read_message(self._as_message(item), "assistant") for item in flat_list(span, self._outputs)]

    def lost_start(self, span: SpanView) -> bool:
        return self._roles[0] not in span.raw or not span.mentions(self._contents[0])

    def _kept_end(self, span: SpanView) -> bool:
        """Whether the chat's last message outlived the dropping of attributes.

        Some SDKs drop the oldest, some the newest, and a span that passes two limits can lose both. So the
        only proof is that the messages were written in order, and the answer written next is still there.
        """
        keys = [key for key in span.raw_in_order() if key.startswith((self._inputs, self._outputs))]
        numbers = [key[len(self._inputs) :].partition(".")[0] for key in keys if key.startswith(self._inputs)]
        in_order = numbers == sorted(numbers, key=lambda number: (len(number), number))
        return in_order and keys[-1].startswith(self._outputs)

    def quick_input(self, span: SpanView) -> str | None:
        raw, roles, count = span.raw, self._roles, 0
        while count < _QUICK_MESSAGES and roles[count] in raw:
            count += 1
        if not count or span.dropped_attributes or not self._ends_at(span, count - 1):
            return None
        last = count - 1
        while last and raw[roles[last]] in _NOT_USER:
            last -= 1
        return _plain_text(span, self._contents[last]) if raw[roles[last]] == _USER else None

    def _ends_at(self, span: SpanView, last: int) -> bool:
        """Whether no gap in the numbers hides a later message, be they written forwards or backwards."""
        encoded, inputs, starts = span.encoded, self._inputs.encode(), self._starts
        final = encoded.rfind(inputs)
        in_order = encoded.startswith(starts[last], final) or (
            encoded.startswith(starts[0], final) and encoded.startswith(starts[last], encoded.find(inputs))
        )
        return in_order and encoded.rfind(starts[last + 1]) < 0

    def quick_output(self, span: SpanView) -> str | None:
        raw, role = span.raw, self._answer_role
        if (role in raw and raw[role] != _ASSISTANT) or self._second_role in raw or self._second in raw:
            return None
        return _plain_text(span, self._answer)


def _plain_text(span: SpanView, key: str) -> str | None:
    return text if key in span.raw and is_plain(text := decode_value(span.raw[key])) else None
