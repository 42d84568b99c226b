"""Whether the output is JSON."""

from typing import Any

from ._params import flag
from ._values import Verdict, from_json, verdict


class JsonParseable:
    def __init__(self, allow_fence: bool = False) -> None:
        self.allow_fence = flag("allow_fence", allow_fence)

    def evaluate(self, output: Any) -> Verdict:
        try:
            from_json(output, self.allow_fence)
        except ValueError as error:
            return verdict(f"not JSON: {error}")
        return verdict(None)
