"""Runs evaluators written for other platforms as they are. Each platform is one module here."""

import inspect
import re
from dataclasses import replace
from types import ModuleType
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arize import ARIZE
from spanscore_sandbox.conventions.braintrust import BRAINTRUST
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CannotBind
from spanscore_sandbox.conventions.deepeval import DEEPEVAL
from spanscore_sandbox.conventions.discovery import PLAIN, convention_of, find_entry, named_entry
from spanscore_sandbox.conventions.langfuse import LANGFUSE
from spanscore_sandbox.conventions.langsmith import LANGSMITH
from spanscore_sandbox.conventions.mlflow import MLFLOW
from spanscore_sandbox.conventions.openai import OPENAI
from spanscore_sandbox.conventions.opik import OPIK
from spanscore_sandbox.conventions.orq import ORQ
from spanscore_sandbox.conventions.phoenix import PHOENIX
from spanscore_sandbox.conventions.promptfoo import PROMPTFOO
from spanscore_sandbox.conventions.pydantic_evals import PYDANTIC_EVALS
from spanscore_sandbox.conventions.ragas import RAGAS
from spanscore_sandbox.conventions.reward_kit import REWARD_KIT

CONVENTIONS = {
    convention.name: convention
    for convention in (
        *(PLAIN, ARIZE, BRAINTRUST, DEEPEVAL, LANGFUSE, LANGSMITH, MLFLOW, OPENAI, OPIK, ORQ),
        *(PHOENIX, PROMPTFOO, PYDANTIC_EVALS, RAGAS, REWARD_KIT),
    )
}
_RESULTS = {key: read for convention in CONVENTIONS.values() for key, read in convention.results.items()}
_MOST_WORDS = 500


def bind_evaluator(
    module: ModuleType, entry: str | None, convention: str | None, params: Arguments
) -> BoundEvaluator:
    """Raises CannotBind, or whatever the evaluator's own `__init__` raises."""
    if convention is not None and convention not in CONVENTIONS:
        raise CannotBind(f"there is no convention `{convention}`; write one of {', '.join(CONVENTIONS)}")
    conventions = [CONVENTIONS[convention]] if convention else list(CONVENTIONS.values())
    found = named_entry(module, entry) if entry else find_entry(module, conventions)
    code.restore_signature(found)
    chosen = convention_of(found, conventions)
    bound = chosen.bind(found, params)
    return replace(bound, revision=max(bound.revision, chosen.revision))


def in_native_shape(result: Any) -> Any:
    """Any evaluator may return what a vendor's metric gave it."""
    kind = type(result[0] if isinstance(result, list) and result else result)
    read = _RESULTS.get((code.package_of(kind), kind.__name__))
    return read(result) if read else result


def words_of_metrics(module: ModuleType) -> tuple[str, ...]:
    """The names that the vendors' metrics in a file may give to scores. No span has been seen yet."""
    words = set()
    for value in list(vars(module).values()):
        if any(convention.owns(value) for convention in CONVENTIONS.values()):
            made_by = value if inspect.isroutine(value) else code.class_of(value)
            defaults = [each.default for each in code.named_parameters(made_by).values()]
            names = [getattr(value, "name", None), code.name_of(made_by), *defaults, *code.texts(made_by)]
            words |= {name for name in names if type(name) is str and re.fullmatch(r"[\w-]{1,60}", name)}
    return tuple(sorted(words)[:_MOST_WORDS])


def stand_in_module(name: str) -> ModuleType | None:
    """What importing a vendor's module, or a package above it, gives. Submodules are its attributes."""
    return _STAND_INS.get(name)


def injected_globals() -> dict[str, object]:
    return {name: value for convention in CONVENTIONS.values() for name, value in convention.injected.items()}


def _stand_ins() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}

    def module_at(path: str) -> ModuleType:
        if path not in modules:
            modules[path] = ModuleType(path)
            parent, _, child = path.rpartition(".")
            if parent:
                setattr(module_at(parent), child, modules[path])
        return modules[path]

    members = {
        module_at(path): names for each in CONVENTIONS.values() for path, names in each.modules.items()
    }
    for module, names in members.items():  # Last, since a function may hide a submodule of its name.
        vars(module).update(names)
    return modules


_STAND_INS = _stand_ins()
