"""Settings given as environment variables such as SPANSCORE_KAFKA__BROKERS. They win over the file."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from spanscore.config.document import Document, Place
from spanscore.config.problems import Keys

_PREFIX = "SPANSCORE_"


def apply_overrides(document: Document, environment: Mapping[str, str]) -> None:
    for name, text in sorted(environment.items()):
        # Kubernetes sets SPANSCORE_PORT and the like for a Service of that name; none has two underscores.
        if name.startswith(_PREFIX) and "__" in name:
            _override(document, name, _value(text))


def _override(document: Document, variable: str, value: Any) -> None:
    *parents, last = variable.removeprefix(_PREFIX).split("__")
    section = document.data
    keys: Keys = ()
    for word in parents:
        key = _key_in(section, word)
        keys += (key,)
        if not isinstance(section.get(key), dict):
            section[key] = {}
            document.places[keys] = Place(variable)
        section = section[key]
    key = _key_in(section, last)
    section[key] = value
    document.places[(*keys, key)] = Place(variable)
    document.unset.pop((*keys, key), None)


def _key_in(section: dict[str, Any], word: str) -> str:
    """A variable's name cannot hold the dash of a task such as `support-policy`."""
    alike = (key for key in section if re.sub(r"\W", "_", str(key)).upper() == word.upper())
    return next(alike, word.lower())


def _value(text: str) -> Any:
    if text.startswith(('["', '{"')):
        with suppress(ValueError):
            return json.loads(text)
    return text
