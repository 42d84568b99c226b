"""How the sandbox says no while an evaluator runs."""

import sys
import traceback
from typing import NoReturn


class Refusal(Exception):
    """The evaluator reached for something that it may not have."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.stack = list(traceback.walk_stack(sys._getframe(1)))[::-1]
        """A traceback would lack the evaluator's line if a library caught this."""


class RefusedAccess(Refusal, PermissionError):
    """Fails the call even if it is caught."""


class RefusedMissingFile(Refusal, FileNotFoundError):
    """A file that plain Python might not have found either, so the evaluator may catch this."""


class RefusedImport(Refusal, ModuleNotFoundError):
    """A package that plain Python would not have found either, so the evaluator may catch this."""


unreported: list[Refusal] = []
"""A refusal fails its call even if it is caught: a library that copes without its data scores wrongly."""


def refuse(message: str) -> NoReturn:
    refusal = RefusedAccess(message)
    if not unreported:
        unreported.append(refusal)
    raise refusal
