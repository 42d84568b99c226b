"""A config file as plain data that remembers where each value was written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from spanscore.config.problems import BadConfig, Keys, Problem, dotted
from spanscore.config.syntax import MAX_DEPTH, lacks_colon, parse_yaml

_REFERENCE = re.compile(r"\$(\$)?\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_KEY = re.compile(r"pass|secret|token|key|auth|credential|headers|endpoint|url|sasl", re.IGNORECASE)
_TAG = "tag:yaml.org,2002:"
_MAX_VALUES = 200_000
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
    if len(keys) <= 2 and keys[0] != "kafka":  # A key or a URL, written in place of a whole section.
        return True
    return keys[-1] not in ("mechanism", "key_file") and bool(_SECRET_KEY.search(dotted(keys[1:])))


def read_document(path: Path, environment: Mapping[str, str]) -> Document:
    document = Document(path)
    yaml = YAML(typ="safe", pure=True)
    root = parse_yaml(path, yaml)
    document.data = _Reader(document, yaml, environment).value(root, (), 0)
    return document


def _joined_surrogates(text: str) -> str:
    """JSON, which is YAML too, escapes an emoji as two halves. The parser leaves them apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
        if self.values_read > _MAX_VALUES or len(keys) > MAX_DEPTH:
            limit = f"the config holds at most {_MAX_VALUES} values, {MAX_DEPTH} deep, aliases included"
            raise BadConfig([self.document.problem(keys, limit)])
        if isinstance(node, MappingNode):
            bindings = self._entries(node, keys).items()
            return {
                self._key(key, keys): self.value(value, (*keys, name), key.start_mark.line + 1)
                for name, (key, value) in bindings
            }
        if isinstance(node, SequenceNode):
            return [
                self.value(item, (*keys, i), item.start_mark.line + 1) for i, item in enumerate(node.value)
            ]
        return self._scalar(node, keys)

    def _entries(self, node: MappingNode, keys: Keys, depth: int = 0) -> dict[str, tuple[Node, Node]]:
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            sources = value.value if isinstance(value, SequenceNode) else [value]
            if key.tag == _TAG + "merge" and depth < 8 and all(isinstance(s, MappingNode) for s in sources):
                for source in sources:
                    merged = self._entries(source, keys, depth + 1) | merged
            elif not isinstance(key, ScalarNode):
                self._complain(line, f"{dotted(keys)} has a list or braces for a key; quote the value")
            elif lacks_colon(key, value):
                where = f"{dotted(keys)} has a key with no value at column {key.start_mark.column + 1}"
                self._complain(line, f"{where}; quote text that holds a comma, and put a space after a colon")
            elif (name := _joined_surrogates(key.value)) in own:
                first = own[name][0].start_mark.line + 1
                self._complain(line, f"{dotted((*keys, name))} is repeated from line {first}; keep one")
            else:
                own[name] = (key, value)
        return merged | own

    def _key(self, node: Node, keys: Keys) -> str | int:
        """Inside a param, `{404: 0}` has a number for a key. `007` and `1.10` would not survive as one."""
        is_in_param = len(keys) > 3 and (keys[0], keys[2]) == ("evaluators", "params")
        if is_in_param and node.tag == _TAG + "int" and re.fullmatch("0|-?[1-9][0-9]{0,17}", node.value):
            return int(node.value)
        return _joined_surrogates(node.value)

    def _scalar(self, node: Node, keys: Keys) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value"):
            return _joined_surrogates(_REFERENCE.sub(lambda found: self._fill(found, keys), node.value))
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
