"""Changes to recorded data that keep enough of its shape to reach deep into what reads it."""

import ast
import json
from contextlib import suppress
from pathlib import Path

import spanscore.spans
from tests.spans.test_against_stock_decoder import RECORDED
from tests.support.otlp import make_view, views_of


def _words_in_source():
    """Each key and value that the readers look for, so that a new convention is fuzzed unasked."""
    trees = [ast.parse(path.read_bytes()) for path in Path(spanscore.spans.__file__).parent.rglob("*.py")]
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return sorted({word for word in constants if isinstance(word, str) and " " not in word})


WORDS = _words_in_source()
KEYS = [word for word in WORDS if "." in word[1:-1] or ":" in word[1:-1]]
SPANS = [span for request in RECORDED for span in views_of(request)]

_CHAT_WORDS = ["role", "content", "parts", "type", "text", "user", "assistant", "tool", "message", "name"]
_ODD_VALUES = [None, True, False, 0, -1, 2**63 - 1, 1.5, float("nan"), float("inf"), "", "\0", "٣", "²", "ß"]
_ODD_JSON = [
    *('"', "[", "[{", '{"role"', "null", '"null"', "NaN", "[1e999]", "9" * 30, f"[{'9' * 5000}]"),
    *(r'"\ud800"', r'{"\udc00": "\\\ud83d"}', *("[" * depth + "]" * depth for depth in (199, 900, 5000))),
]
_ODD_STEPS = ["0", "1", "01", "-1", "64", "٣", "²", "", "9" * 5000, "a." * 70 + "a", "a[0]", 'a"b']


def word(random):
    return random.choice(random.choice([WORDS, _CHAT_WORDS]))


def new_value(random, depth=3):
    match random.randrange(7 if depth else 4):
        case 0:
            return random.choice(_ODD_VALUES)
        case 1:
            return random.choice(_ODD_JSON)
        case 2 | 3:
            return word(random)
        case 4:
            return [new_value(random, depth - 1) for _ in range(random.randrange(3))]
    return {word(random): new_value(random, depth - 1) for _ in range(random.randrange(4))}


def mutated(value, random):
    """One change at any depth, inside JSON text too."""
    if isinstance(value, str) and value[:1] in "[{" and len(value) < 20_000 and random.random() < 0.9:
        with suppress(ValueError, RecursionError):
            return json.dumps(mutated(json.loads(value), random))
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        return _with_a_member_changed(value.copy(), random)
    match random.randrange(8):
        case 0:
            return [value]
        case 1:
            return {word(random): value}
        case 2:
            return json.dumps(value)
        case 3 if isinstance(value, str):
            return value[: random.randint(0, len(value))]
        case 4:
            return json.dumps(new_value(random))
    return new_value(random)


def _with_a_member_changed(members, random):
    is_list = isinstance(members, list)
    key = random.randrange(len(members)) if is_list else random.choice(list(members))
    match random.randrange(10):
        case 0:
            del members[key]
        case 1 if is_list:
            members.insert(random.randint(0, len(members)), random.choice([members[key], new_value(random)]))
        case 1:
            members[word(random)] = random.choice([members[key], new_value(random)])
        case _:
            members[key] = mutated(members[key], random)
    return members


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(data))
        patch = random.choice([random.randbytes(1), bytes([random.randrange(128)]), b"", data[start:][:9]])
        data[start : start + random.choice([len(patch)] * 6 + [0, 1, len(data)])] = patch
    return bytes(data)


def span_parts(random):
    """The arguments of `make_view` for a recorded span with a few changes."""
    span = random.choice(SPANS)
    attributes = {key: span.attribute(key) for key in span.raw_in_order()}
    events = [(event["name"], event["attributes"]) for event in span.events()]
    for _ in range(random.choice([1, 2, 4, 12])):
        _change(random.choice([attributes, *(held for _, held in events[-3:])]), random)
    if random.random() < 0.1:
        events.append((random.choice(KEYS), {word(random): new_value(random)}))
    return {
        "attributes": attributes,
        "events": events,
        "resource": dict(span.resource),
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_id": span.parent_id,
        "status": random.choice(["UNSET", "OK", "ERROR"]),
        "end_ns": random.choice([None, None, 1, 2**64 - 1]),
        "dropped_attributes_count": random.choice([0, 0, 0, 1]),
        "dropped_events_count": random.choice([0, 0, 0, 1]),
    }


def _change(attributes, random):
    keys = list(attributes) or ["input.value"]
    key = max(random.choices(keys, k=2), key=lambda key: len(str(attributes.get(key))))  # Content is long.
    match random.randrange(12):
        case 0:
            attributes.pop(key, None)
        case 1:
            for lost in [each for each in keys if each.startswith(key[: random.randint(3, 20)])]:
                attributes.pop(lost, None)
        case 2:
            attributes[random.choice(KEYS)] = random.choice([attributes.get(key), new_value(random)])
        case 3:
            steps = key.split(".")
            start = random.randint(0, len(steps))
            steps[start : start + random.choice([0, 1, 9])] = [random.choice([*_ODD_STEPS, word(random)])]
            attributes[".".join(steps)] = random.choice([attributes.get(key), new_value(random)])
        case 4:
            attributes.update(random.choice(SPANS).attributes_under(random.choice("agilmo")))
        case _:
            attributes[key] = mutated(attributes.get(key), random)


def mutated_span(random, note):
    parts = span_parts(random)
    note(parts)
    return make_view(**parts)
