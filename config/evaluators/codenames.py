"""Whether a reply keeps unreleased products' names to itself. `names` comes from the config's params."""

import re


def evaluate(output: str, names: list[str]) -> dict[str, object]:
    leaked = [name for name in names if re.search(rf"\b{re.escape(name)}\b", output, re.IGNORECASE)]
    if leaked:
        return {"score": 0, "label": "leaked", "explanation": f"names {', '.join(leaked)}"}
    return {"score": 1, "label": "clean"}
