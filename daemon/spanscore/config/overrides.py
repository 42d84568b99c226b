"""Settings given as environment variables such as SPANSCORE_KAFKA__BROKERS. They win over the file."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource

from spanscore.config.document import Document
from spanscore.config.problems import Keys
from spanscore.config.settings import Settings

_PREFIX = "SPANSCORE_"


class _EnvSource(EnvSettingsSource):
    def next_field(self, *args: Any, **kwargs: Any) -> FieldInfo | None:
        """Hides a setting whose type is Any, such as a param, which would otherwise never be decoded."""
        found = super().next_field(*args, **kwargs)
        return None if getattr(found, "annotation", found) is Any else found

    def decode_complex_value(self, field_name: str, field: FieldInfo | None, value: str) -> Any:
        """Leaves what is not JSON, such as `a,b`, to the setting's own validator."""
        if value.startswith(("[", "{") if field else ('["', '{"')):  # A param such as [123] may be a regex.
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value


def apply_overrides(document: Document, variables: Mapping[str, str]) -> None:
    source = _EnvSource(Settings, env_prefix=_PREFIX, env_nested_delimiter="__")  # type: ignore[arg-type]
    for name in sorted(variables, key=str.upper):  # One by one, so that a problem can name its variable.
        source.env_vars = {name.lower(): variables[name]}
        unknown_section: Any = {name[len(_PREFIX) :].partition("__")[0].lower(): None}
        _merge(document, name, document.data, (), source() or unknown_section)


def _merge(document: Document, variable: str, section: dict[str, Any], keys: Keys, override: Any) -> None:
    [(word, value)] = override.items()
    alike = (key for key in section if re.sub(r"\W", "_", str(key).lower()) == re.sub(r"\W", "_", word))
    key = next(alike, word)  # SUPPORT_POLICY stands for support-policy.
    keys += (key,)
    is_parent = isinstance(value, dict) and len(keys) <= variable.count("__")
    if not (is_parent and isinstance(section.get(key), dict)):
        section[key] = {} if is_parent else value
        document.mark_overridden(keys, variable)
    if is_parent:
        _merge(document, variable, section[key], keys, value)
