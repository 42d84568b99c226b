"""Params that name data: `{file: PATH}`, `{folder: PATH}` and `{huggingface: NAME, revision: COMMIT}`."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from xxhash import xxh3_128

from spanscore.evaluators.environments import HubModel, not_installed
from spanscore.evaluators.source import PythonSource, read_bytes
from spanscore.tasks.evaluator import CannotLoad

_MAX_DATA_BYTES = 16 * 2**20
_MAX_FOLDER_ENTRIES = 10_000
_HUB_KEYS = {"huggingface", "revision", "files"}
# Kubernetes keeps a volume's real files under `..TIME`, and links to them.
_NOT_CONTENT = ("..", ".git", ".cache", ".DS_Store", "__pycache__")


@dataclass
class ResolvedParams:
    values: dict[str, Any] = field(default_factory=dict)
    """What the evaluator is given."""
    folder_digests: dict[str, str] = field(default_factory=dict)
    """For each param that is a folder, a hash of its content."""
    files: list[Path] = field(default_factory=list)


def resolve_params(source: PythonSource) -> ResolvedParams:
    resolved = ResolvedParams()
    for name, param in source.params.items():
        if model := hub_model(name, param):
            if not os.path.isdir(model.folder):
                raise not_installed([str(model)])
            param = {"folder": str(model.folder)}
        match param:
            case {"file": str(written), **rest} if not rest:
                resolved.files.append(path := source.data_folder / written)
                param = _content(path)
            case {"folder": str(written), **rest} if not rest:
                entries = _entries(folder := source.data_folder / os.path.expanduser(written))
                resolved.files += [folder, *entries]
                resolved.folder_digests[name] = _digest(folder, entries)
                param = str(folder.resolve())
        resolved.values[name] = param
    return resolved


def hub_model(name: str, param: Any) -> HubModel | None:
    if not (isinstance(param, dict) and "huggingface" in param and param.keys() <= _HUB_KEYS):
        return None
    repository, revision, files = param["huggingface"], param.get("revision"), param.get("files", [])
    files = [files] if isinstance(files, str) else files
    if not (isinstance(repository, str) and re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", repository)):
        raise CannotLoad(f"params.{name}.huggingface is {repository!r}; write OWNER/NAME")
    if not (isinstance(revision, str) and re.fullmatch("[0-9a-f]{40}", revision)):
        raise CannotLoad(
            f"params.{name} needs a `revision` that cannot move: the 40 characters of a commit, from "
            f"https://huggingface.co/{repository}/commits/main"
        )
    if not (isinstance(files, list) and all(isinstance(pattern, str) for pattern in files)):
        raise CannotLoad(f"params.{name}.files is {files!r}; list names or patterns, such as '*.json'")
    return HubModel(repository, revision, tuple(sorted(files)))


def _content(path: Path) -> Any:
    try:
        # A last, empty line would be a term that every text contains.
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, _MAX_DATA_BYTES)), "utf-8-sig").read().rstrip()
        if not text:
            raise CannotLoad(f"{path}: the file is empty")
        if path.suffix.lower() == ".json":
            return json.loads(text)
        return YAML(typ="safe", pure=True).load(text) if path.suffix.lower() in (".yaml", ".yml") else text
    except UnicodeError:
        raise CannotLoad(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, YAMLError, RecursionError) as error:
        raise CannotLoad(f"{path}: cannot be parsed: {error}") from None


def _entries(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        raise CannotLoad(f"{folder}: there is no such folder; the path starts from the evaluator's folder")
    entries = list(islice(_walk(folder, folder.resolve()), _MAX_FOLDER_ENTRIES + 1))
    if len(entries) > _MAX_FOLDER_ENTRIES:
        raise CannotLoad(
            f"{folder}: it holds over {_MAX_FOLDER_ENTRIES:,} files; name the model's own folder"
        )
    if not entries:
        raise CannotLoad(
            f"{folder}: the folder is empty, or holds only links that leave it; copy the files in"
        )
    return sorted(entries)


def _walk(folder: Path, root: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    try:
        children = [child for child in folder.iterdir() if not child.name.startswith(_NOT_CONTENT)]
    except OSError as error:
        raise CannotLoad(f"{folder}: cannot be read ({error.strerror})") from None
    for child in children:
        real = Path(os.path.realpath(child))
        if real.is_relative_to(root) and real not in (root, *above):
            if real.is_dir():
                yield from _walk(child, root, (*above, real))
            elif real.is_file():
                yield child


def _digest(folder: Path, files: list[Path]) -> str:
    digest = xxh3_128()
    for path in files:
        try:
            status = path.stat()
            content = _hash_of(path, status.st_ino, status.st_ctime_ns, status.st_size)
        except OSError as error:
            raise CannotLoad(f"{path}: cannot be read ({error.strerror})") from None
        digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + content)
    return digest.hexdigest()


@lru_cache(maxsize=_MAX_FOLDER_ENTRIES)
def _hash_of(path: Path, *_stamp: int) -> bytes:
    """Cached, so that a reload does not read a model again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()
