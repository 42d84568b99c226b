"""From attributes to plain values, which any encoder can pass on as JSON or msgpack."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanscore.spans.subject import Value

MAX_DEPTH = 200
"""Text nested deeper does not count as JSON: it would overflow the stack of whatever reads it next."""

_ESCAPES = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)
_MAY_BE_JSON = re.compile(r'\s*[\[{"\d-]')
_decode_json = msgspec.json.Decoder().decode
_encode_msgpack = msgspec.msgpack.Encoder().encode


def decode_value(encoded: bytes) -> Value:
    """An encoded AnyValue's value, or None if it cannot be decoded."""
    try:
        # Nearly all are a lone string under 16 KB: tag 0x0a, a length of one or two bytes, the text.
        size = len(encoded)
        if size > 2 and encoded[0] == 0x0A:
            low = encoded[1]
            if low < 0x80:
                if size == low + 2:
                    return encoded[2:].decode()
            elif size == low - 0x80 + encoded[2] * 0x80 + 3 and encoded[2] < 0x80:
                return encoded[3:].decode()
        return _plain(AnyValue.FromString(encoded))
    except (DecodeError, UnicodeDecodeError):
        return None


def _plain(value: AnyValue) -> Value:
    match kind := value.WhichOneof("value"):
        case "int_value" | "string_value" | "double_value" | "bool_value":
            return getattr(value, kind)
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _plain(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return None


def decode_attributes(attributes: Iterable[Any]) -> dict[str, Value]:
    """The values of `wire` attributes by key, leaving out the missing ones."""
    values = {pair.key.decode(errors="replace"): decode_value(pair.value) for pair in attributes}
    return {key: value for key, value in values.items() if value is not None}


def parse_json(text: str) -> Value:
    """The value of JSON text, or None if it is not JSON. Integers past 64 bits stay text."""
    try:
        value = _decode_json(text)
        _encode_msgpack(value)  # The quickest way to find such an integer.
    except (ValueError, OverflowError, RecursionError):
        value = _parse_leniently(text)
    may_nest = len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH
    return None if may_nest and nests_deeper(value, MAX_DEPTH) else value


def _parse_leniently(text: str) -> Value:
    """Also reads what common encoders write: Python's NaN, and JavaScript's half of a cut emoji."""
    if not _MAY_BE_JSON.match(text):
        return None
    try:
        text.encode()  # Raises on a lone surrogate.
        return _LENIENT.decode(mend_surrogates(text))
    except (ValueError, RecursionError):
        return None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


_LENIENT = json.JSONDecoder(parse_int=_integer, parse_constant=lambda _: None)


def mend_surrogates(json_text: str) -> str:
    """Replaces each escaped lone surrogate with U+FFFD."""
    return _ESCAPES.sub(lambda match: match[1] or "\ufffd", json_text)


def join_surrogates(text: str) -> str:
    """Joins the two halves of each emoji that was escaped as JSON does it. A lone half becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def nests_deeper(value: Value, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        level = [item for item in level if isinstance(item, (list, dict))]
        if not level:
            return False
        level = [child for item in level for child in (item.values() if type(item) is dict else item)]
    return True


def parse_if_json(value: Value) -> Value:
    """What a value stands for: JSON text is parsed, and anything else is itself."""
    if type(value) is not str:
        return value
    parsed = parse_json(value)
    return value if parsed is None and value != "null" else parsed


def unquote(value: Value) -> Value:
    return parse_if_json(value) if type(value) is str and (value[:1] == '"' or value == "null") else value


def as_text(value: Value) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def unflatten(flat: Mapping[str, Value], prefix: str) -> Value:
    """What the keys under `prefix` stand for: {"a.0.b": 1} under "a" or "a." is [{"b": 1}].

    None if there are no such keys. Where one key is the start of others, the longer keys win.
    """
    if prefix and not prefix.endswith("."):
        prefix += "."
    root = _Branch()
    for key, value in flat.items():
        if key.startswith(prefix):
            *path, leaf = key[len(prefix) :].split(".", _MAX_KEY_PARTS)
            node = root
            for part in path:
                if type(child := node.get(part)) is not _Branch:
                    child = node[part] = _Branch()
                node = child
            node.setdefault(leaf, value)
    return _grown(root) if root else None


def numbered_items(members: Mapping[str, Value]) -> list[Value]:
    """A named key, such as `gen_ai.prompt.prompt_filter_results`, may stand beside a list's items."""
    return [members[key] for key in _numbers_among(members)]


_MAX_KEY_PARTS = 32


class _Branch(dict[str, Value]):
    """A dict that stands for dotted keys, unlike one that is an attribute's own value."""


def _grown(branch: _Branch) -> Value:
    children = {key: _grown(child) if type(child) is _Branch else child for key, child in branch.items()}
    numbered = {key: children.pop(key) for key in _numbers_among(branch)}
    return numbered | children if children else list(numbered.values())


def _numbers_among(keys: Iterable[str]) -> list[str]:
    return sorted(filter(str.isdecimal, keys), key=_numeric_order)


def _numeric_order(digits: str) -> tuple[int, str]:
    digits = digits.lstrip("0")
    return len(digits), digits
