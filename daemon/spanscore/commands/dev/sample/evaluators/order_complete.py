import json

NEEDED = ("order", "status", "carrier", "arrives")


def evaluate(output: str) -> dict[str, object]:
    """How much of an order the tool returned. It raises on a gateway's error page, which is no score of 0."""
    order = json.loads(output)
    if missing := [key for key in NEEDED if not order.get(key)]:
        score = 1 - len(missing) / len(NEEDED)
        return {"score": score, "label": "partial", "explanation": f"lacks {', '.join(missing)}"}
    return {"score": 1, "label": "complete"}
