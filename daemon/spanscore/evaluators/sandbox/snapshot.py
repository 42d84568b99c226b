"""An evaluator as it was when it was loaded: all that its workers will ever need."""

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from spanscore.evaluators.environments import Environment
from spanscore.evaluators.source import EvaluatorFiles, PythonSource, read_bytes
from spanscore.tasks.evaluator import CannotLoad
from spanscore_sandbox.mailbox import MAX_REQUEST_BYTES
from spanscore_sandbox.protocol import LoadProblem, Program

_MAX_DATA_BYTES = 16 * 2**20
_LONGEST_LITERAL = 200


@dataclass(frozen=True)
class Snapshot:
    source: PythonSource
    program: bytes
    libraries: tuple[str, ...]
    digest: str
    literals: frozenset[str]
    files: tuple[Path, ...]

    def describe(self, problems: Sequence[LoadProblem]) -> str:
        path = self.source.path
        if self.source.is_builtin:  # The mistake is in the config, not at a line of ours.
            return "\n".join(problem.text.removeprefix("ValueError: ") for problem in problems)
        lines = []
        for problem in problems:
            place = path.parent / problem.path if problem.path else path
            lines.append(f"{place}{f':{problem.line}' if problem.line else ''}: {problem.text}")
        return "\n".join(dict.fromkeys(lines))


def take_snapshot(
    source: PythonSource, environment: Environment, capture_prints: bool, language_policy: bool
) -> Snapshot:
    files = EvaluatorFiles(source.path, environment.modules)
    params = {name: _with_data(value, source.data_folder) for name, value in source.params.items()}
    libraries = tuple(sorted(files.libraries))
    program = Program(
        files.main,
        files.by_module,
        libraries,
        environment.modules,
        source.entry,
        source.convention,
        params,
        capture_prints,
        language_policy,
    )
    encoded = _encode(program, source.path)
    texts = ("true", "false", *files.literals, *_texts_in(params))
    literals = frozenset(text for text in texts if len(text) <= _LONGEST_LITERAL)
    code = [source.path.parent / file.path for file in files.by_module.values()]
    data = [source.data_folder / value["file"] for value in source.params.values() if _names_a_file(value)]
    return Snapshot(
        source, encoded, libraries, _digest(program, source, environment), literals, (*code, *data)
    )


def _names_a_file(param: Any) -> bool:
    return isinstance(param, dict) and param.keys() == {"file"} and isinstance(param["file"], str)


def _with_data(param: Any, folder: Path) -> Any:
    """`{file: NAME}` stands for that file's content, since an evaluator cannot open it."""
    if not _names_a_file(param):
        return param
    path = folder / param["file"]
    try:
        # A last, empty line would be a term that every text contains.
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, _MAX_DATA_BYTES)), "utf-8-sig").read().rstrip()
        if not text:
            raise CannotLoad(f"{path}: the file is empty")
        if path.suffix.lower() == ".json":
            return json.loads(text)
        return YAML(typ="safe").load(text) if path.suffix.lower() in (".yaml", ".yml") else text
    except UnicodeError:
        raise CannotLoad(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, YAMLError, RecursionError) as error:
        raise CannotLoad(f"{path}: cannot be parsed: {error}") from None


def _encode(program: Program, path: Path) -> bytes:
    try:
        encoded = msgspec.msgpack.encode(program)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise CannotLoad(f"{path}: its params cannot be passed to it ({error})") from None
    if len(encoded) > MAX_REQUEST_BYTES:
        raise CannotLoad(f"{path}: its code and params are over {MAX_REQUEST_BYTES // 2**20} MB; pass less")
    return encoded


def _digest(program: Program, source: PythonSource, environment: Environment) -> str:
    siblings = sorted((name, file.text) for name, file in program.files.items() if name != program.main)
    code = program.files[program.main].text, siblings, program.entry, program.convention
    needs = environment.requirements, sorted(source.nltk_data)
    everything = msgspec.msgpack.encode((code, sorted(program.params.items()), needs))
    return hashlib.sha256(everything).hexdigest()[:16]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts_in(item)
