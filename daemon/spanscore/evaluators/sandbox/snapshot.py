"""An evaluator as it was when it was loaded: all that its workers will ever need."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.environments import Environment
from spanscore.evaluators.params import ResolvedParams
from spanscore.evaluators.sandbox.template import IMPORT_SECONDS, TemplateSpec, template_spec
from spanscore.evaluators.sandbox.worker import WorkerLimits
from spanscore.evaluators.source import EvaluatorFiles, PythonSource
from spanscore.tasks.evaluator import CannotLoad, Parameter, Signature
from spanscore_sandbox.mailbox import MAX_REQUEST_BYTES
from spanscore_sandbox.policy.approved import FOR_FOLDERS
from spanscore_sandbox.protocol import Loaded, LoadProblem, Program, SourceFile

_LONGEST_LITERAL = 200
_TIMEOUT_FOR_CALLING_OUT = 60.0
_LOAD_SECONDS = 5
"""A timeout that suits a quick call may be too short for the set-up at the top of its file."""


@dataclass(frozen=True)
class RunOptions:
    """The options that all of a command's evaluators share."""

    settings: SandboxSettings
    capture_prints: bool
    whole_tracebacks: bool
    language_policy: bool


@dataclass(frozen=True)
class EvaluatorSnapshot:
    """A reload keeps an evaluator's workers if its new snapshot equals the old one."""

    source: PythonSource
    program: bytes
    template: TemplateSpec
    limits: WorkerLimits
    digest: str
    literals: frozenset[str]
    files: tuple[Path, ...]

    def signature(self, loaded: Loaded) -> Signature:
        parameters = tuple(Parameter(*parameter) for parameter in loaded.parameters)
        digest = f"{self.digest}.{loaded.revision}" if loaded.revision else self.digest
        return Signature(parameters, loaded.takes_any, digest, self.literals.union(loaded.words), self.files)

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
    source: PythonSource, environment: Environment, params: ResolvedParams, options: RunOptions
) -> EvaluatorSnapshot:
    folders = tuple(params.values[name] for name in params.folder_digests)
    modules = environment.modules | (FOR_FOLDERS if folders else frozenset())
    code = EvaluatorFiles(source.path, modules)
    paths = {name: source.path.parent / file.path for name, file in code.by_module.items()}
    limits = _limits(source, options.settings, loads_slowly=bool(folders or environment.site_packages))
    language_policy = options.language_policy and limits.isolation != "none"
    files = code.by_module
    if not language_policy:  # For a debugger, and for code that opens a file beside its `__file__`.
        files = {name: SourceFile(str(paths[name].absolute()), file.text) for name, file in files.items()}
    program = Program(
        code.main,
        files,
        tuple(sorted(code.libraries)),
        tuple(sorted(modules)),
        source.entry,
        source.convention,
        params.values,
        tuple(params.folder_digests),
        source.is_builtin,
        options.capture_prints,
        options.whole_tracebacks,
        language_policy,
    )
    texts = ("true", "false", "pass", "fail", *code.literals, *_texts_in(params.values))
    return EvaluatorSnapshot(
        source,
        _encode(program, source.path),
        template_spec(environment, code.libraries, folders, limits.isolation, source.sandbox.env),
        limits,
        _digest(program, params.values | params.folder_digests, source, environment),
        frozenset(text for text in texts if len(text) <= _LONGEST_LITERAL),
        (*paths.values(), *params.files),
    )


def _limits(source: PythonSource, settings: SandboxSettings, loads_slowly: bool) -> WorkerLimits:
    own = source.sandbox
    isolation = own.isolation or settings.isolation
    timeout = own.timeout or max(settings.timeout, _TIMEOUT_FOR_CALLING_OUT if isolation == "none" else 0)
    to_load = IMPORT_SECONDS if loads_slowly else min(10 * timeout, _LOAD_SECONDS)
    return WorkerLimits(timeout, max(timeout, to_load), own.memory or settings.memory, isolation)


def _encode(program: Program, path: Path) -> bytes:
    try:
        encoded = msgspec.msgpack.encode(program)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise CannotLoad(f"{path}: its params cannot be passed to it ({error})") from None
    if len(encoded) > MAX_REQUEST_BYTES:
        raise CannotLoad(f"{path}: its code and params are over {MAX_REQUEST_BYTES // 2**20} MB; pass less")
    return encoded


def _digest(program: Program, params: dict[str, Any], source: PythonSource, environment: Environment) -> str:
    siblings = sorted((name, file.text) for name, file in program.files.items() if name != program.main)
    code = program.files[program.main].text, siblings, program.entry, program.convention
    needs = environment.requirements, sorted(source.nltk_data)
    everything = msgspec.msgpack.encode((code, sorted(params.items()), needs))
    return hashlib.sha256(everything).hexdigest()[:16]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts_in(item)
