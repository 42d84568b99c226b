"""Text for people: numbers and times, guesses at mistyped names, and users' text made safe to show."""

import re
import time
from collections.abc import Iterable
from difflib import get_close_matches


def number(value: float) -> str:
    if abs(value) >= 1e9 or 0 < abs(value) < 0.005:
        return f"{value:.1e}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Only 0 is shown as 0%, and only 1 as 100%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def period(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def clock(timestamp: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(timestamp))


def nearest(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def choose_from(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among the known ones."""
    choices = sorted(known)
    if guess := nearest(name, choices):
        return f"did you mean {guess}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none to choose from"


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False, width: int | None = None) -> str:
    if not keep_lines:
        text = " ".join(text.split())
    if width and len(text) > width:
        text = text[: width - 1] + "…"
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
