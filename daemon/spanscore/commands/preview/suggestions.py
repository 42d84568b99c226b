"""Finds what a path that resolves nowhere was meant to be."""

from difflib import SequenceMatcher
from heapq import nlargest

from spanscore.commands.preview.fields import MAX_PATHS, paths_of
from spanscore.commands.preview.report import Hint
from spanscore.spans.subject import Subject
from spanscore.tasks.paths import Path

_DEPTH = 6
_SHOWN = 3
_LEAST_LIKENESS = 0.6
_FRUITLESS_LOOKS = 200


class KnownPaths:
    """The paths of the subjects that it is shown."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._fruitless = 0

    def learn(self, subject: Subject) -> None:
        """Listing paths is costly, so it stops once a long run of subjects has brought no new one."""
        known = len(self._paths)
        if known < MAX_PATHS and self._fruitless < _FRUITLESS_LOOKS:
            self._paths.update(path for path, _ in paths_of(subject, _DEPTH))
            self._fruitless = self._fruitless + 1 if len(self._paths) == known else 0

    def hint(self, path: Path) -> Hint:
        likeness = {known: _likeness(path.text, known) for known in sorted(self._paths - {path.text})}
        best = nlargest(_SHOWN, likeness, key=likeness.__getitem__)
        near = [known for known in best if likeness[known] >= _LEAST_LIKENESS]
        advice = f"; the nearest that exist: {', '.join(near)}" if near else ", and no path is like it"
        return Hint("no_such_path", f"{path.text} never has a value{advice}")


def _likeness(wanted: str, known: str) -> float:
    """The root is left out, since it is often what was mistaken and would make all paths look alike."""
    left, right = (p.removeprefix("attributes.").removeprefix("resource.").lower() for p in (wanted, known))
    return SequenceMatcher(None, left, right[:200]).ratio()
