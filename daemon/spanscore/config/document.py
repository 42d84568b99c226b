"""A config file as plain data that remembers where each value was written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from spanscore.config.problems import BadConfig, Keys, Problem, dotted

_REFERENCE = re.compile(r"\$(\$)?\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_KEY = re.compile(r"pass|secret|token|key|auth|credential|headers|endpoint|url|sasl", re.IGNORECASE)
_TAG = "tag:yaml.org,2002:"
_MAX_VALUES = 200_000
_MAX_DEPTH = 64
_MAX_SHOWN = 120


@dataclass(frozen=True)
class Place:
    source: str
    line: int = 0
    written: str | None = None
    """A scalar as it stands in the file, before any variable is filled in."""


@dataclass
class Document:
    path: Path
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Keys, Place] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unset: dict[Keys, str] = field(default_factory=dict)
    """The values that name an environment variable that is not set."""

    def problem(self, keys: Keys, message: str) -> Problem:
        """A problem at `keys`, or at the nearest place above them that was written."""
        known = (self.places[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self.places)
        place = next(known, Place(str(self.path)))
        return Problem(place.source, place.line, message)

    def wrong_value(self, keys: Keys, fix: str) -> Problem:
        written = self.places[keys].written if keys in self.places else None
        if written is None or _may_be_secret(keys, written):
            return self.problem(keys, f"{dotted(keys)}: {fix}")
        shown = " ".join(written.split()) or "empty"
        shown = shown if len(shown) <= _MAX_SHOWN else shown[:_MAX_SHOWN] + "..."
        return self.problem(keys, f"{dotted(keys)} is {shown}; {fix}")


def _may_be_secret(keys: Keys, written: str) -> bool:
    if keys[0] not in ("kafka", "sinks", "providers"):
        return False
    if keys[-1] in ("endpoint", "base_url", "brokers"):
        return "@" in written or "?" in written
    return keys[-1] not in ("mechanism", "key_file") and bool(_SECRET_KEY.search(dotted(keys[1:])))


def read_document(path: Path, environment: Mapping[str, str]) -> Document:
    document = Document(path)
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(path.read_bytes())
    except OSError as error:
        raise BadConfig([Problem(str(path), 0, f"cannot be read: {error.strerror}")]) from None
    except ReaderError as error:
        message = f"byte {error.position} is not text ({error.reason}); save the file as UTF-8"
        raise BadConfig([Problem(str(path), 0, message)]) from None
    except MarkedYAMLError as error:
        raise BadConfig([_syntax_problem(path, error)]) from None
    except RecursionError:
        raise BadConfig([Problem(str(path), 0, f"nests more than {_MAX_DEPTH} deep")]) from None
    if not isinstance(root, MappingNode):
        message = "holds no settings; it needs `evaluators:` and `tasks:`, which `spanscore init` writes"
        raise BadConfig([Problem(str(path), 1, message)])
    document.data = _Reader(document, yaml, environment).value(root, (), 0)
    return document


def _syntax_problem(path: Path, error: MarkedYAMLError) -> Problem:
    # The library's own message quotes the line, which may hold a secret.
    mark = error.problem_mark or error.context_mark
    what = "; ".join(filter(None, [error.context, error.problem]))
    fix = "indent with spaces, not tabs" if "\\t" in what else "check the indentation, and quote the value"
    return Problem(str(path), mark.line + 1, f"not valid YAML at column {mark.column + 1} ({what}); {fix}")


@dataclass
class _Reader:
    document: Document
    yaml: YAML
    environment: Mapping[str, str]
    values_read: int = 0

    def value(self, node: Node, keys: Keys, line: int) -> Any:
        written = node.value if isinstance(node, ScalarNode) else None
        self.document.places[keys] = Place(str(self.document.path), line, written)
        self.values_read += 1
        if self.values_read > _MAX_VALUES or len(keys) > _MAX_DEPTH:
            limit = f"the config holds at most {_MAX_VALUES} values, {_MAX_DEPTH} deep, aliases included"
            raise BadConfig([self.document.problem(keys, limit)])
        if isinstance(node, MappingNode):
            entries = self._entries(node, keys).items()
            return {key: self.value(value, (*keys, key), at) for key, (value, at) in entries}
        if isinstance(node, SequenceNode):
            return [
                self.value(item, (*keys, i), item.start_mark.line + 1) for i, item in enumerate(node.value)
            ]
        return self._scalar(node, keys)

    def _entries(self, node: MappingNode, keys: Keys, depth: int = 0) -> dict[str, tuple[Node, int]]:
        merged: dict[str, tuple[Node, int]] = {}
        own: dict[str, tuple[Node, int]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            sources = value.value if isinstance(value, SequenceNode) else [value]
            if key.tag == _TAG + "merge" and depth < 8 and all(isinstance(s, MappingNode) for s in sources):
                for source in sources:
                    merged = self._entries(source, keys, depth + 1) | merged
            elif not isinstance(key, ScalarNode):
                self._complain(line, f"{dotted(keys)} has a list or braces for a key; quote the value")
            elif key.value in own:
                first = own[key.value][1]
                self._complain(line, f"{dotted((*keys, key.value))} is repeated from line {first}; keep one")
            else:
                own[key.value] = (value, line)
        return merged | own

    def _scalar(self, node: Node, keys: Keys) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value"):
            return _REFERENCE.sub(lambda reference: self._fill(reference, keys), node.value)
        try:
            if kind in ("int", "float", "bool", "null"):
                return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            pass
        self.document.problems.append(self.document.wrong_value(keys, "quote it, and use no !tag"))
        return node.value

    def _fill(self, reference: re.Match[str], keys: Keys) -> str:
        escaped, name, default = reference.groups()
        if escaped:
            return reference[0][1:]
        if default is not None:
            return self.environment.get(name) or default
        if name not in self.environment:
            self.document.unset[keys] = name
        return self.environment.get(name, reference[0])

    def _complain(self, line: int, message: str) -> None:
        self.document.problems.append(Problem(str(self.document.path), line, message))
