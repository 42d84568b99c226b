"""Parses YAML, and says how to mend what is not. No message quotes the file, which may hold a secret."""

from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node
from ruamel.yaml.reader import ReaderError

from spanscore.config.problems import BadConfig, Problem

MAX_DEPTH = 64

_FIXES = {
    "\\t": "indent with spaces, not tabs",
    "'`'": "take out the ``` lines, or quote the value",
    "but got '['": 'inside braces or brackets, quote a path with an index, as in "messages[-1].content"',
    "but got '{'": 'inside braces or brackets, quote a variable, as in "${NAME}"',
    "another document": "keep one document, with no --- between sections",
}


def parse_yaml(path: Path, yaml: YAML) -> MappingNode:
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
        line, message = _explain(error)
    except RecursionError:
        message = f"nests more than {MAX_DEPTH} deep"
    except (AssertionError, OverflowError, ValueError):  # What the parser lets slip has no place.
        message = "not valid YAML; check its %YAML line and its \\U escapes"
    raise BadConfig([Problem(str(path), line, message)])


def lacks_colon(key: Node, value: Node) -> bool:
    """YAML reads `{text: Hello, world}` as the text Hello, and a key `world` with no value."""
    between = key.end_mark.buffer[key.end_mark.pointer : value.end_mark.pointer]
    return value.value == "" and key.end_mark.pointer <= value.end_mark.pointer and ":" not in between


def _explain(error: MarkedYAMLError) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    what = "; ".join(filter(None, [error.context, error.problem]))
    fix = next(
        (fix for sign, fix in _FIXES.items() if sign in what), "check the indentation, and quote the value"
    )
    if "undefined alias" in what:  # Its name may be a password.
        what, fix = "found an undefined alias", "quote a value that starts with *"
    elif "\xa0" in "".join(mark.buffer.split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
        fix = "replace the no-break spaces on this line or the one above with plain ones"
    return mark.line + 1, f"not valid YAML at column {mark.column + 1} ({what}); {fix}"
