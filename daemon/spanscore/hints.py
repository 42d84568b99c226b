"""Guesses what a mistyped name was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches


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
