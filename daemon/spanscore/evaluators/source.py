"""A Python evaluator as the config describes it, and its files. They are parsed here, never run."""

import ast
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

from spanscore.config.sandbox import EvaluatorSandbox
from spanscore.tasks.evaluator import CannotLoad
from spanscore_sandbox.builtins import builtin_path
from spanscore_sandbox.policy import approved
from spanscore_sandbox.protocol import PACKAGE, SourceFile

_MAX_SOURCE_BYTES = 2**20
_MAX_FILES = 200


@dataclass(frozen=True)
class PythonSource:
    name: str
    path: Path
    entry: str | None = None
    """The NAME in FILE:NAME."""
    params: dict[str, Any] = field(default_factory=dict)
    convention: str | None = None
    requirements: tuple[str, ...] = ()
    nltk_data: tuple[str, ...] = ()
    config_folder: Path = Path()
    sandbox: EvaluatorSandbox = field(default_factory=EvaluatorSandbox)

    @property
    def data_folder(self) -> Path:
        """Where the path of a `file` or `folder` param starts."""
        return self.config_folder if self.is_builtin else self.path.parent

    @property
    def is_builtin(self) -> bool:
        return self.path == builtin_path(self.path.stem)


class EvaluatorFiles:
    """An evaluator's file, and those beside it that it imports."""

    def __init__(self, path: Path, extra_modules: Collection[str]) -> None:
        self.main = f"{PACKAGE}.{path.stem.replace('.', '_')}"
        self.by_module = {PACKAGE: SourceFile("__init__.py", "")}
        self.libraries: set[str] = set()
        self.literals: set[str] = set()
        self.trees: dict[Path, ast.Module] = {}
        self.missing: dict[str, bool] = {}
        """The packages that it imports and nothing provides, and whether it cannot do without each."""
        self._folder = path.parent
        self._extra_modules = extra_modules
        self._add(self.main, path)

    def _add(self, module: str, path: Path) -> None:
        if len(self.by_module) > _MAX_FILES:
            raise CannotLoad(f"{path}: an evaluator has at most {_MAX_FILES} files; make the rest a package")
        text, tree = _parse(path)
        self.by_module[module] = SourceFile(path.relative_to(self._folder).as_posix(), text)
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        self.trees[path] = tree
        tried = {id(inner) for node in ast.walk(tree) if isinstance(node, ast.Try) for inner in node.body}
        for node in approved.nodes_that_run(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.literals.add(node.value)
            elif isinstance(node, ast.keyword) and node.arg:
                self.literals.add(node.arg)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self.literals.add(node.name)  # Platforms name a score after its function.
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    self._follow(alias.name, package, [], id(node) not in tried)
            elif isinstance(node, ast.ImportFrom):
                name, members = "." * node.level + (node.module or ""), [alias.name for alias in node.names]
                self._follow(name, package, members, id(node) not in tried)

    def _follow(self, name: str, package: str, members: list[str], is_needed: bool) -> None:
        top, is_missing = name.partition(".")[0], False
        names = [name, *(f"{name}.{member}" for member in members)]
        if name.startswith("."):
            with suppress(ImportError):  # Above the folder, which the worker refuses at its line.
                self._add_own(resolve_name(name, package), members)
        elif any(approved.is_provided(each, self._extra_modules) for each in names):
            self.libraries.update(each for each in names if approved.is_approved(each, self._extra_modules))
            is_missing = approved.stand_in_lacks(name, members) is not None
        else:
            is_missing = not self._add_own(f"{PACKAGE}.{name}", members) and approved.may_be_absent(name)
        if is_missing:
            self.missing[top] = is_needed or self.missing.get(top, False)

    def _add_own(self, module: str, members: Collection[str] = ()) -> bool:
        if module not in self.by_module:
            parent = module.rpartition(".")[0]
            if not self._add_own(parent):
                return False
            base = self._folder.joinpath(*module.split(".")[1:])
            if file := next(filter(Path.is_file, (base / "__init__.py", base.with_suffix(".py"))), None):
                self._add(module, file)
            elif base.is_dir():
                self.by_module[module] = SourceFile(f"{base.relative_to(self._folder)}/__init__.py", "")
            else:
                return False
        for member in members:
            self._add_own(f"{module}.{member}")
        return True


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise CannotLoad(f"{path}: cannot be read ({error.strerror})") from None
    if len(data) > limit:
        raise CannotLoad(f"{path}: the file is over {limit // 2**20} MB; make it smaller")
    return data


def _parse(path: Path) -> tuple[str, ast.Module]:
    data = read_bytes(path, _MAX_SOURCE_BYTES)
    try:
        text = decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise CannotLoad(f"{path}: its text cannot be decoded ({error}); save it as UTF-8") from None
    if "\0" in text:
        raise CannotLoad(f"{path}: it holds null bytes, as UTF-16 does; save it as UTF-8")
    try:
        with warnings.catch_warnings(action="ignore"):
            return text, ast.parse(text)
    except SyntaxError as error:
        raise CannotLoad(f"{path}:{error.lineno or 1}: {type(error).__name__}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise CannotLoad(f"{path}: the code is nested too deeply; split the expression up") from None
