"""Finds the files that paths stand for, and tells OTLP from datasets."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from spanscore.sources.datasets import FORMS, DatasetFile, form_of
from spanscore.sources.downloads import HEAD_BYTES, refusal_of
from spanscore.sources.otlp_files import looks_like_otlp, opened
from spanscore.sources.rows import Row
from spanscore.spans.otlp import BadPayload
from spanscore.util.errors import BadInput

_OTLP_SUFFIXES = frozenset({".pb", ".binpb", ".otlp", ".proto"})
_NOT_DATA = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow|~\$.*")
"""What Hugging Face keeps beside a dataset, and Excel beside a workbook that is open."""
_ROWS_TRIED = 100
_TREE_COLUMNS = ("observations", "child_runs", "parent_run_id")
_HINT = f"give OTLP traces, or a dataset whose name ends in one of {', '.join(FORMS)}"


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
    elif form_of(path):
        found.datasets.append(path)
    else:
        raise BadInput(f"{path} cannot be scored; {_HINT}")


def _add_folder(folder: Path, found: Found) -> None:
    """If the folder holds any OTLP, its JSON and CSV files are not taken for datasets."""
    visible = (
        p for p in folder.rglob("*") if not any(s.startswith(".") for s in p.relative_to(folder).parts)
    )
    files = sorted(filter(Path.is_file, visible))
    filled = [path for path in files if path.stat().st_size]
    otlp = list(filter(_is_otlp, filled))
    datasets = (
        [] if otlp else [path for path in filled if form_of(path) and not _NOT_DATA.fullmatch(path.name)]
    )
    if not otlp and not datasets:
        raise BadInput(f"{folder} holds nothing to score; {_HINT}")
    found.otlp += otlp
    found.datasets += datasets
    found.ignored += sorted(set(files).difference(otlp, datasets))


def _is_otlp(path: Path) -> bool:
    return path.suffix.lower() in _OTLP_SUFFIXES or (looks_like_otlp(path) and not _is_table_of_spans(path))


def _is_table_of_spans(path: Path) -> bool:
    """Another platform's export of traces is no OTLP, but is a dataset if it is flat and has answers."""
    with opened(path) as stream:
        if not (form_of(path) and refusal_of(stream.read(HEAD_BYTES))):
            return False
    with suppress(BadInput), closing(DatasetFile(path, Counter()).rows()) as cells:
        rows = [Row(1, each) for each in islice(cells, _ROWS_TRIED)]
        is_tree = any(row.cell(column) for row in rows for column in _TREE_COLUMNS)
        return not is_tree and any(row.field("output") is not None for row in rows)
    return False
