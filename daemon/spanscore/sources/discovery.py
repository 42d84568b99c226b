"""Finds the files that paths stand for, and tells OTLP from datasets."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from spanscore.sources.datasets import READERS
from spanscore.sources.otlp_files import looks_like_otlp
from spanscore.spans.otlp import BadPayload
from spanscore.util.errors import BadInput

_OTLP_SUFFIXES = frozenset({".pb", ".binpb", ".otlp", ".proto"})
_FORMS = f"give OTLP traces, or a dataset whose name ends in one of {', '.join(READERS)}"


@dataclass
class Found:
    otlp: list[Path] = field(default_factory=list)
    datasets: list[Path] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)
    """Other files in the folders."""


def discover(paths: Iterable[Path]) -> Found:
    found = Found()
    for path in paths:
        with reading(path):
            if path.is_dir():
                _add_folder(path, found)
            else:
                _add_file(path, found)
    if found.otlp and found.datasets:
        raise BadInput(
            f"{found.otlp[0]} holds spans and {found.datasets[0]} rows; give each a run of its own"
        )
    return found


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename or path} cannot be read: {error.strerror}") from None
    except BadPayload as error:
        raise BadInput(f"{path}: {error}") from None


def _add_file(path: Path, found: Found) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise BadInput(f"{path} is a pipe or a device; save its content to a file")
    if not size:
        raise BadInput(f"{path} is empty")
    if _is_otlp(path):
        found.otlp.append(path)
    elif path.suffix.lower() in READERS:
        found.datasets.append(path)
    else:
        raise BadInput(f"{path} cannot be scored; {_FORMS}")


def _add_folder(folder: Path, found: Found) -> None:
    """Beside spans, a JSON or CSV file is taken for a note about them."""
    visible = (
        p for p in folder.rglob("*") if not any(s.startswith(".") for s in p.relative_to(folder).parts)
    )
    files = sorted(filter(Path.is_file, visible))
    filled = [path for path in files if path.stat().st_size]
    otlp = list(filter(_is_otlp, filled))
    datasets = [] if otlp else [path for path in filled if path.suffix.lower() in READERS]
    if not otlp and not datasets:
        raise BadInput(f"{folder} holds nothing to score; {_FORMS}")
    found.otlp += otlp
    found.datasets += datasets
    found.ignored += sorted(set(files).difference(otlp, datasets))


def _is_otlp(path: Path) -> bool:
    return path.suffix.lower() in _OTLP_SUFFIXES or looks_like_otlp(path)
