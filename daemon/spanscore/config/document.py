"""Reads a config file's YAML into plain data, with the line of each value."""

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
from spanscore.spans.values import join_surrogates

_REFERENCE = re.compile(r"\$(\$)?\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_KEY = re.compile(r"pass|secret|token|key|auth|credential|headers|endpoint|url|sasl", re.IGNORECASE)
_TAG = "tag:yaml.org,2002:"
_MAX_VALUES = 200_000
_MAX_DEPTH = 64
_MAX_SHOWN = 120
_SYNTAX_FIXES = {
    "\\t": "indent with spaces, not tabs",
    "'`'": "take out the ``` lines, or quote the value",
    "but got '['": 'inside braces or brackets, quote a path with an index, as in "messages[-1].content"',
    "but got '{'": 'inside braces or brackets, quote a variable, as in "${NAME}"',
    "another document": "keep one document, with no --- between sections",
}


@dataclass(frozen=True)
class Place:
    source: str
    """A file's name, or an environment variable's."""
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
    """For each value with a `${NAME}` that is not set, that NAME."""

    def mark_overridden(self, keys: Keys, variable: str) -> None:
        """Records that the value at `keys`, with all inside it, now comes from an environment variable."""
        self.unset = {inner: name for inner, name in self.unset.items() if inner[: len(keys)] != keys}
        self.places = {inner: place for inner, place in self.places.items() if inner[: len(keys)] != keys}
        self.places[keys] = Place(variable)

    def problem(self, keys: Keys, message: str) -> Problem:
        """A problem at the line of `keys` or, if the file lacks them, of their nearest parent."""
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
    root = _parse_yaml(path, yaml)
    document.data = _YamlReader(document, yaml, environment).value(root, (), 0)
    return document


def _parse_yaml(path: Path, yaml: YAML) -> MappingNode:
    """No message quotes the file, which may hold a secret."""
    line = 0
    try:
        if isinstance(root := yaml.compose(path.read_bytes()), MappingNode):
            return root
        line = 1
        message = "holds no settings; it needs `evaluators:` and `tasks:`, which `spanscore init` writes"
    except FileNotFoundError:
        message = "there is no such file; name the config with -c, or write one with `spanscore init`"
    except OSError as error:
        message = f"cannot be read: {error.strerror}"
    except ReaderError as error:
        message = f"byte {error.position} is not text ({error.reason}); save the file as UTF-8"
    except MarkedYAMLError as error:
        line, message = _explain_syntax(error)
    except RecursionError:
        message = f"nests more than {_MAX_DEPTH} deep"
    except (AssertionError, OverflowError, ValueError):  # These come from the parser without a line.
        message = "not valid YAML; check its %YAML line and its \\U escapes"
    raise BadConfig([Problem(str(path), line, message)])


def _lacks_colon(key: Node, value: Node) -> bool:
    """YAML reads `{text: Hello, world}` as the text Hello, and a key `world` with no value."""
    between = key.end_mark.buffer[key.end_mark.pointer : value.end_mark.pointer]
    return value.value == "" and key.end_mark.pointer <= value.end_mark.pointer and ":" not in between


def _explain_syntax(error: MarkedYAMLError) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    what = "; ".join(filter(None, [error.context, error.problem]))
    fix = next(
        (fix for sign, fix in _SYNTAX_FIXES.items() if sign in what),
        "check the indentation, and quote the value",
    )
    if "undefined alias" in what:  # Its name may be a password.
        what, fix = "found an undefined alias", "quote a value that starts with *"
    elif "\xa0" in "".join(mark.buffer.split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
        fix = "replace the no-break spaces on this line or the one above with plain ones"
    return mark.line + 1, f"not valid YAML at column {mark.column + 1} ({what}); {fix}"


@dataclass
class _YamlReader:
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
            pairs = self._pairs(node, keys).items()
            return {
                self._key(key, keys): self.value(value, (*keys, name), key.start_mark.line + 1)
                for name, (key, value) in pairs
            }
        if isinstance(node, SequenceNode):
            return [
                self.value(item, (*keys, i), item.start_mark.line + 1) for i, item in enumerate(node.value)
            ]
        return self._scalar(node, keys)

    def _pairs(self, node: MappingNode, keys: Keys, depth: int = 0) -> dict[str, tuple[Node, Node]]:
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            sources = value.value if isinstance(value, SequenceNode) else [value]
            if key.tag == _TAG + "merge" and depth < 8 and all(isinstance(s, MappingNode) for s in sources):
                for source in sources:
                    merged = self._pairs(source, keys, depth + 1) | merged
            elif not isinstance(key, ScalarNode):
                self._complain(line, f"{dotted(keys)} has a list or braces for a key; quote the value")
            elif _lacks_colon(key, value):
                where = f"{dotted(keys)} has a key with no value at column {key.start_mark.column + 1}"
                self._complain(line, f"{where}; quote text that holds a comma, and put a space after a colon")
            elif (name := join_surrogates(key.value)) in own:
                first = own[name][0].start_mark.line + 1
                self._complain(line, f"{dotted((*keys, name))} is repeated from line {first}; keep one")
            else:
                own[name] = (key, value)
        return merged | own

    def _key(self, node: Node, keys: Keys) -> str | int:
        """Keys are text, except a param's plain integers, as in `{404: 0}`. `007` and `1.10` stay text."""
        is_in_param = len(keys) > 3 and (keys[0], keys[2]) == ("evaluators", "params")
        if is_in_param and node.tag == _TAG + "int" and re.fullmatch("0|-?[1-9][0-9]{0,17}", node.value):
            return int(node.value)
        return join_surrogates(node.value)

    def _scalar(self, node: Node, keys: Keys) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value"):
            return join_surrogates(_REFERENCE.sub(lambda found: self._fill(found, keys), node.value))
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
