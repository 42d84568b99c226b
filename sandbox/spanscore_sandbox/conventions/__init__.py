"""Runs evaluators written for other platforms as they are. Each platform is one module here."""

from types import ModuleType

from spanscore_sandbox.conventions.arize import ARIZE
from spanscore_sandbox.conventions.braintrust import BRAINTRUST
from spanscore_sandbox.conventions.code import restore_signature
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CannotBind, VariableSpec
from spanscore_sandbox.conventions.discovery import PLAIN, convention_of, find_entry, named_entry
from spanscore_sandbox.conventions.langfuse import LANGFUSE
from spanscore_sandbox.conventions.langsmith import LANGSMITH
from spanscore_sandbox.conventions.mlflow import MLFLOW
from spanscore_sandbox.conventions.opik import OPIK
from spanscore_sandbox.conventions.orq import ORQ
from spanscore_sandbox.conventions.phoenix import PHOENIX
from spanscore_sandbox.conventions.reward_kit import REWARD_KIT

__all__ = [
    "CONVENTIONS",
    "BoundEvaluator",
    "CannotBind",
    "VariableSpec",
    "bind_evaluator",
    "injected_globals",
    "stand_in_module",
]

CONVENTIONS = {
    convention.name: convention
    for convention in (PLAIN, ARIZE, BRAINTRUST, LANGFUSE, LANGSMITH, MLFLOW, OPIK, ORQ, PHOENIX, REWARD_KIT)
}


def bind_evaluator(
    module: ModuleType, entry: str | None, convention: str | None, params: Arguments
) -> BoundEvaluator:
    """Raises CannotBind, or whatever the evaluator's own `__init__` raises."""
    if convention is not None and convention not in CONVENTIONS:
        raise CannotBind(f"there is no convention `{convention}`; write one of {', '.join(CONVENTIONS)}")
    conventions = [CONVENTIONS[convention]] if convention else list(CONVENTIONS.values())
    found = named_entry(module, entry) if entry else find_entry(module, conventions)
    restore_signature(found)
    return convention_of(found, conventions).bind(found, params)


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

    for convention in CONVENTIONS.values():
        for path, names in convention.modules.items():
            vars(module_at(path)).update(names)
    return modules


_STAND_INS = _stand_ins()
