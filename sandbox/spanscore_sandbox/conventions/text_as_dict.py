"""LangSmith and MLflow pass dicts where a span or a row may have only text."""

from collections.abc import Collection
from typing import Any

from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.refusals import RefusedAccess, refuse, unreported

_USUAL_KEYS = {
    "input": ("question", "query"),
    "output": ("answer", "response"),
    "reference": ("answer", "response", "expected_answer", "expected_output", "expected", "ground_truth"),
}
SIDE_OF = {"input": "input", "inputs": "input", "output": "output", "outputs": "output"}
"""The field that each of these variables stands for."""


def as_dict(variable: str, key: str, value: Any, recorded: Any, structures: Collection[str]) -> Any:
    """Wraps text as a dict that has it under `key`. `recorded` is the JSON object around it, if any."""
    if isinstance(value, dict):
        return value
    if isinstance(fields := parsed(value), dict):
        return _WithUnlistedKeys(fields, {key: value})
    return _TextAsDict(variable, key, value, recorded, structures)


class _WithUnlistedKeys(dict[str, Any]):
    def __init__(self, listed: dict[str, Any], unlisted: dict[str, Any]) -> None:
        super().__init__(listed)
        self._unlisted = unlisted

    def __missing__(self, key: str) -> Any:
        return self._unlisted[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._unlisted

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class _TextAsDict(_WithUnlistedKeys):
    """Code that looks for other keys and never finds the text would score it as empty, so it is refused."""

    def __init__(
        self, variable: str, key: str, text: Any, recorded: Any, structures: Collection[str]
    ) -> None:
        self._usual = _USUAL_KEYS[SIDE_OF.get(variable, "reference")]
        super().__init__({key: text}, recorded or {})
        self._variable, self._text, self._structures = variable, text, structures
        self._refusal: RefusedAccess | None = None
        self._was_read = False

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        self._mark_read()
        return value

    def __missing__(self, key: str) -> Any:
        if key in self._unlisted:
            return self._unlisted[key]
        if key in self._usual:
            return self._text
        self._looked_for(key)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        if not (found := super().__contains__(key)) and key in self._usual:
            self._looked_for(key)
        return found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and (
            self._unlisted == other != {} or [*other.values()] == [self._text]
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        self._mark_read()
        return super().__repr__()

    def items(self) -> Any:
        self._mark_read()
        return super().items()

    def values(self) -> Any:
        self._mark_read()
        return super().values()

    def _looked_for(self, key: object) -> None:
        message = (
            f"it looks for the key {key!r} in {self._variable}, which is plain text here; "
            f"map {self._variable} to JSON that has the key, or read the key {next(iter(self))!r}"
        )
        if key in self._structures and not self._unlisted:  # The text is no stand-in for a list.
            refuse(message)
        if not (self._was_read or self._refusal):
            self._refusal = RefusedAccess(message)
            unreported.append(self._refusal)

    def _mark_read(self) -> None:
        self._was_read = True
        if self._refusal in unreported:
            unreported.remove(self._refusal)
