"""Whether the output is JSON."""

import json


def evaluate(output: str) -> bool:
    try:
        json.loads(output)
    except ValueError:
        return False
    return True
