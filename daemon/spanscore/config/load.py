"""Reads a config file and the environment into settings, reporting every problem at once."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from spanscore.config.document import Document, read_document
from spanscore.config.kafka import Kafka
from spanscore.config.problems import BadConfig, Keys, Problem, dotted
from spanscore.config.schema import allowed_keys
from spanscore.config.settings import Settings
from spanscore.config.values import NoSuchFile
from spanscore.util.wording import choose_from

_OVERRIDE = re.compile("SPANSCORE_.*__", re.IGNORECASE)
_MAPPING = "write `key: value` lines under it"
_WHOLE_NUMBER = "write a whole number"
_FIXES = {
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "tuple_type": "write a list",
    "string_type": "write text, in quotes if it looks like something else",
    "int_parsing": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "int_from_float": _WHOLE_NUMBER,
    "float_parsing": "write a number",
    "finite_number": "write a finite number",
    "bool_parsing": "write true or false",
    "too_short": "it must not be empty",
    "string_too_short": "it must not be empty",
}
_EXAMPLES = {"sample": "10%", "brokers": "localhost:9092", "use": "NAME", "budget": "{calls_per_day: 1000}"}


@dataclass(frozen=True)
class Config:
    settings: Settings
    document: Document
    """Where each setting was written, for problems that are found later."""

    def kafka(self) -> Kafka:
        if self.settings.kafka is None:
            raise self.refuse(("kafka",), "kafka is missing; add `kafka: {brokers: localhost:9092}`")
        return self.settings.kafka

    def require_tasks(self) -> None:
        if not self.settings.tasks:
            raise self.refuse(("tasks",), "tasks is missing, so nothing would be scored; add a task")

    def refuse(self, keys: Keys, message: str) -> BadConfig:
        return BadConfig([self.document.problem(keys, message)])


def load_config(
    path: Path, *, unused: Collection[str] = (), environment: Mapping[str, str] = os.environ
) -> Config:
    """The `unused` sections may name secrets that this machine lacks: a laptop needs no production key."""
    document = read_with_overrides(path, environment)
    for keys in [keys for keys in document.unset if keys[0] in unused]:
        _drop_unset(document, keys)
    return validate(document)


def read_with_overrides(path: Path, environment: Mapping[str, str]) -> Document:
    document = read_document(path, environment)
    # Kubernetes sets SPANSCORE_PORT and the like for a Service of that name; none has two underscores.
    if overrides := {name: text for name, text in environment.items() if _OVERRIDE.match(name)}:
        from spanscore.config.overrides import apply_overrides  # pydantic-settings is slow to import.

        apply_overrides(document, overrides)
    return document


def _drop_unset(document: Document, keys: Keys) -> None:
    del document.unset[keys]
    if keys[0] != "providers":
        document.data.pop(str(keys[0]), None)
    elif len(keys) > 2 and isinstance(keys[2], str):  # Judges still name the provider.
        document.data["providers"][keys[1]].pop(keys[2], None)


def validate(document: Document) -> Config:
    problems = [*document.problems, *_unset_variables(document)]
    context: dict[str, object] = {"folder": document.path.parent}
    for section in ("evaluators", "providers"):
        if isinstance(defined := document.data.get(section) or {}, dict):
            context[section] = list(defined)
    try:
        settings = Settings.model_validate(document.data, context=context)
    except ValidationError as invalid:
        errors = invalid.errors()
        problems += [_explain(document, e) for e in errors if not _is_redundant(document, e, errors)]
        causes = [error.get("ctx", {}).get("error") for error in errors]
        raise BadConfig(problems, [c.path for c in causes if isinstance(c, NoSuchFile)]) from None
    if problems:
        raise BadConfig(problems)
    return Config(settings, document)


def _unset_variables(document: Document) -> list[Problem]:
    return [
        document.problem(
            keys,
            f"{dotted(keys)} needs the environment variable {name}, which is not set; "
            f"set it, or write ${{{name}:-DEFAULT}}",
        )
        for keys, name in document.unset.items()
    ]


def _is_redundant(document: Document, error: ErrorDetails, errors: list[ErrorDetails]) -> bool:
    """Whether the error only follows from another that is reported."""
    keys = error["loc"]
    if error["type"] == "too_short":  # Pydantic counts the items that passed.
        return any(len(other["loc"]) > len(keys) and other["loc"][: len(keys)] == keys for other in errors)
    return error["type"] != "extra_forbidden" and _as_written(document, keys) in document.unset


def _explain(document: Document, error: ErrorDetails) -> Problem:
    keys: Keys = error["loc"]
    if error["type"] == "missing":
        key = str(keys[-1])
        fix = f"add `{key}: {_EXAMPLES[key]}`" if key in _EXAMPLES else "add it"
        return document.problem(keys, f"{dotted(keys)} is missing; {fix}")
    if error["type"] == "extra_forbidden":
        fix = choose_from(str(keys[-1]), allowed_keys(keys[:-1]))
        return document.problem(keys, f"{dotted(keys)} is not a setting; {fix}")
    return document.wrong_value(_as_written(document, keys), _fix(error))


def _as_written(document: Document, keys: Keys) -> Keys:
    """`keys` as the file has them: with `evaluators: [a]`, evaluators[0].use is evaluators[0]."""
    written: Keys = ()
    for key in keys:
        if (*written, key) in document.places:
            written += (key,)
    return written


def _fix(error: ErrorDetails) -> str:
    if error["type"] == "literal_error":
        return "write " + str(error["ctx"]["expected"]).replace("'", "")
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return _FIXES.get(error["type"], message)
