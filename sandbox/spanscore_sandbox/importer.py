"""Imports an evaluator's own files, and answers their import statements."""

import builtins
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

from spanscore_sandbox.conventions import injected_globals, stand_in_module
from spanscore_sandbox.libraries import first_errors
from spanscore_sandbox.policy import approved
from spanscore_sandbox.policy.facades import Facades
from spanscore_sandbox.policy.guards import guarded_builtins
from spanscore_sandbox.policy.syntax import PolicyBroken, compile_checked
from spanscore_sandbox.protocol import PACKAGE, LoadProblem, Program, SourceFile
from spanscore_sandbox.refusals import RefusedImport, refuse


class Importer:
    """Raises PolicyBroken with the problems of all the files, before any of them runs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._facades = Facades(program.extra_modules)
        names = guarded_builtins(bool(program.folder_params)) if program.language_policy else vars(builtins)
        self._builtins = injected_globals() | names | {"__import__": self._import}
        self._code: dict[str, CodeType] = {}
        problems: list[LoadProblem] = []
        for name, file in program.files.items():
            try:
                self._code[name] = self._compile(file)
            except PolicyBroken as broken:
                problems += broken.problems
            except SyntaxError as error:
                problems.append(LoadProblem(f"SyntaxError: {error.msg}", file.path, error.lineno))
        if problems:
            raise PolicyBroken(problems)

    def own_module(self, name: str) -> ModuleType:
        if name in sys.modules:
            return sys.modules[name]
        if name not in self._code:
            raise RefusedImport(f"there is no {name.removeprefix(f'{PACKAGE}.')} in the evaluator's folder")
        parent, _, child = name.rpartition(".")
        package = self.own_module(parent) if parent else None
        if name not in sys.modules:  # The package may have imported it.
            self._run(name, name if self._program.files[name].path.endswith("__init__.py") else parent)
            if package:
                setattr(package, child, sys.modules[name])
        return sys.modules[name]

    def _run(self, name: str, package: str) -> None:
        module = sys.modules[name] = ModuleType(name)  # Dataclasses and pydantic look for it there.
        path = self._program.files[name].path
        vars(module).update(__builtins__=self._builtins, __package__=package, __file__=path)
        try:
            exec(self._code[name], vars(module))
        except BaseException:
            del sys.modules[name]
            raise

    def _compile(self, file: SourceFile) -> CodeType:
        linecache.cache[file.path] = (len(file.text), None, file.text.split("\n"), file.path)
        if self._program.language_policy:
            return compile_checked(file, self._can_import, bool(self._program.folder_params))
        return compile(file.text, file.path, "exec", dont_inherit=True)

    def _can_import(self, name: str) -> bool:
        return (
            approved.is_provided(name, self._program.extra_modules)
            or f"{PACKAGE}.{name}" in self._program.files
        )

    def _import(
        self,
        name: str,
        importer: Mapping[str, Any] | None = None,
        _: object = None,
        members: Sequence[str] | None = None,
        level: int = 0,
    ) -> ModuleType | None:
        if isinstance(members, list):
            # Only C code passes a list, as datetime.strptime does. It then reads sys.modules itself.
            __import__(name)
            return None
        top = name.partition(".")[0]
        if level:
            return self._own(resolve_name("." * level + name, (importer or {})["__package__"]), members or ())
        extras = self._program.extra_modules
        if stand_in_module(name) and not (top in extras and _sdk_has(name, members or ())):
            if absent := approved.stand_in_lacks(name, members or ()):
                raise RefusedImport(approved.why_not(f"{name}.{absent}"))
            return stand_in_module(name if members else top)
        parts = [f"{name}.{member}" for member in members or ()] or [name]
        if approved.is_approved(name, extras) or all(approved.is_approved(part, extras) for part in parts):
            try:
                library = __import__(name, fromlist=members or ())
            except Exception as error:
                raise first_errors.get(top, error) from None
            return self._facades.of(library) if self._program.language_policy else library
        if f"{PACKAGE}.{name}" in self._code:
            module = self._own(f"{PACKAGE}.{name}", members or ())
            return module if members else self.own_module(f"{PACKAGE}.{top}")
        if not self._program.language_policy:
            return __import__(name, fromlist=members or ())
        if not approved.may_be_absent(name):
            refuse(approved.why_not(name))
        raise RefusedImport(approved.why_not(name))

    def _own(self, name: str, members: Sequence[str]) -> ModuleType:
        module = self.own_module(name)
        for member in members:
            if f"{name}.{member}" in self._code and not hasattr(module, member):
                self.own_module(f"{name}.{member}")
        return module


def _sdk_has(name: str, members: Sequence[str]) -> bool:
    """A platform has some import paths that its published SDK lacks. Those keep their stand-ins."""
    try:
        module = __import__(name, fromlist=members or ["__name__"])
    except ModuleNotFoundError as error:
        return not f"{name}.".startswith(f"{error.name}.")
    return approved.stand_in_lacks(name, members) is not None or all(
        member == "*" or hasattr(module, member) for member in members
    )
