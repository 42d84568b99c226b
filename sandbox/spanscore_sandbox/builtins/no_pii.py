"""Whether the output, be it text or a whole chat, is free of personal data and secrets."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ._params import choice, texts
from ._sensitive import KINDS, find_sensitive
from ._values import Verdict, verdict


class NoPii:
    def __init__(self, kinds: tuple[str, ...] = KINDS, allow: tuple[str, ...] = ()) -> None:
        self.kinds = {choice("kinds", kind, KINDS) for kind in texts("kinds", kinds)}
        self.allowed = {text.casefold() for text in texts("allow", allow, may_be_empty=True)}
        self.domains = tuple(text for text in self.allowed if text.startswith("@"))

    def evaluate(self, output: Any) -> Verdict:
        counts: Counter[str] = Counter()
        for text in _texts_in(output):
            for kind, start, end in find_sensitive(text, self.kinds):
                found = text[start:end].casefold()
                if found not in self.allowed and not found.endswith(self.domains):
                    counts[kind] += 1
        if not counts:
            return verdict(None)
        summary = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
        return verdict(f"found {summary}") | {"metadata": dict(counts)}


def _texts_in(value: Any, key: str = "") -> Iterator[str]:
    """Each value follows its key, which is often all that marks a password or a phone number."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):  # JSON's escapes would hide what they touch.
            value = json.loads(value, object_pairs_hook=tuple, parse_int=str, parse_float=str)
    if isinstance(value, dict | tuple):
        for name, item in value.items() if isinstance(value, dict) else value:
            yield name
            yield from _texts_in(item, re.sub(r"[\W\d]", "_", name[-32:]))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, key)
    elif value is not None:
        yield f"{key}: {value}"
