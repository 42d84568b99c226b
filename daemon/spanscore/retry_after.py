"""Reads how long a server asks to be left alone."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds. The header holds a number of them, or a date."""
    written = headers.get("retry-after", "0")
    with suppress(ValueError):
        return max(0.0, float(written))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(written).timestamp() - time.time())
    return 0.0
