"""The OTLP attributes that describe a score, the same on a span and on a log record."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from spanscore.spans.encoding import Field, pack_double, varint
from spanscore.spans.subject import OWN_NAME, Target
from spanscore.tasks.scores import Judged, Origin, Usage
from spanscore_sandbox.results import Result

EVENT_NAME = b"gen_ai.evaluation.result"
SCORE_ID_BYTES = 32

_FIRST = _KEY = _STRING = Field(1)
_SECOND = _VALUE = Field(2)
_SCOPE = _FIRST(_FIRST(OWN_NAME.encode()))
_to_json = msgspec.json.encode


class TextAttribute(Field):
    """A KeyValue with a fixed key, in field `number` of its message, whose payload is UTF-8 text."""

    def __init__(self, number: int, key: str) -> None:
        super().__init__(number)
        self._key = _KEY(key.encode())

    def _prefix(self, length: int) -> bytes:
        string = _STRING[length]
        inner = self._key + _VALUE[len(string) + length] + string
        return super()._prefix(len(inner) + length) + inner


def text_attribute(number: int, key: str, text: str) -> bytes:
    return _attribute(number, key, _STRING(text.encode()))


def double_attribute(number: int, key: str, value: float) -> bytes:
    return _attribute(number, key, b"\x21" + pack_double(value))


def double_attribute_prefix(number: int, key: str) -> bytes:
    """What goes before `pack_double(value)`."""
    return double_attribute(number, key, 0)[:-8]


def int_attribute(number: int, key: str, value: int) -> bytes:
    return _attribute(number, key, b"\x18" + varint(value))


def true_attribute(number: int, key: str) -> bytes:
    return _attribute(number, key, b"\x10\x01")


def _attribute(number: int, key: str, value: bytes) -> bytes:
    return Field(number)(_KEY(key.encode()) + _VALUE(value))


class Attributes:
    """Encodes a score's attributes for a message that keeps them in field `number`."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._name = TextAttribute(number, "gen_ai.evaluation.name")
        self._value = double_attribute_prefix(number, "gen_ai.evaluation.score.value")
        self._label = TextAttribute(number, "gen_ai.evaluation.score.label")
        self._explanation = TextAttribute(number, "gen_ai.evaluation.explanation")
        self._error_type = TextAttribute(number, "error.type")
        self._error_message = TextAttribute(number, "spanscore.error.message")
        self._metadata = TextAttribute(number, "spanscore.metadata")
        self._id = TextAttribute(number, "spanscore.score.id")
        self._sample_rate = double_attribute_prefix(number, "spanscore.sample_rate")
        self._always = true_attribute(number, "spanscore.always")
        self._group = TextAttribute(number, "spanscore.group")
        self._closed_by = TextAttribute(number, "spanscore.closed_by")
        self._session = TextAttribute(number, "session.id")

    def of_origin(self, origin: Origin) -> bytes:
        return b"".join(
            text_attribute(self._number, f"spanscore.{key}", getattr(origin, key))
            for key in ("task", "evaluator", "version", "scope")
        )

    def of_target(self, target: Target) -> bytes:
        encoded = self._sample_rate + pack_double(target.sample_rate)
        if target.session_id is not None:
            text = target.session_id.encode()
            encoded += self._session[len(text)] + text
        if target.forced:
            encoded += self._always
        if target.group:
            encoded += self._group(_to_json(target.group))
        if target.closed_by:
            encoded += self._closed_by(target.closed_by.encode())
            if target.incomplete:
                encoded += true_attribute(self._number, "spanscore.incomplete")
        if target.item is not None:
            encoded += int_attribute(self._number, "spanscore.item", target.item)
        if target.row is not None:
            encoded += int_attribute(self._number, "spanscore.row", target.row)
        return encoded

    def before_score_id(self, origin: Origin, result: Result) -> bytes:
        """A result's attributes, up to the text of its id, which alone depends on the target."""
        name = origin.score_name(result).encode()
        parts = [self._name[len(name)], name]
        if result.score is not None:
            parts += self._value, pack_double(result.score)
        if result.label is not None:
            text = result.label.encode()
            parts += self._label[len(text)], text
        if result.explanation is not None:
            text = result.explanation.encode()
            parts += self._explanation[len(text)], text
        if result.metadata:
            parts.append(self._metadata(_to_json(result.metadata)))
        if error := result.error:
            parts += self._error_type(error.type.encode()), self._error_message(error.message.encode())
        if type(result) is Judged and result.usage:
            parts.append(self._of_usage(result.usage))
        parts.append(self._id[SCORE_ID_BYTES])
        return b"".join(parts)

    def _of_usage(self, usage: Usage) -> bytes:
        """Not under gen_ai.usage, which backends would add to the cost of the scored trace."""
        encoded = int_attribute(self._number, "spanscore.usage.input_tokens", usage.input_tokens)
        encoded += int_attribute(self._number, "spanscore.usage.output_tokens", usage.output_tokens)
        if usage.cost is not None:
            encoded += double_attribute(self._number, "spanscore.usage.cost", usage.cost)
        return encoded


def export_request(by_project: Mapping[str | None, list[bytes]]) -> bytes:
    """Puts spans, or log records, under our resource and scope. Both signals number these fields alike."""
    parts = []
    for project, items in by_project.items():
        length = len(_SCOPE) + sum(map(len, items))
        head = _resource(project) + _SECOND[length]
        parts += [_FIRST[len(head) + length], head, _SCOPE, *items]
    return b"".join(parts)


@lru_cache(maxsize=64)
def _resource(project: str | None) -> bytes:
    attributes = text_attribute(1, "service.name", OWN_NAME)
    if project is not None:
        attributes += text_attribute(1, "openinference.project.name", project)
    return _FIRST(attributes)
