"""Keeps users' text from steering the terminal that shows it."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False, width: int | None = None) -> str:
    if not keep_lines:
        text = " ".join(text.split())
    if width and len(text) > width:
        text = text[: width - 1] + "…"
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
