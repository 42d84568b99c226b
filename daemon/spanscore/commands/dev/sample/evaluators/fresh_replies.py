def evaluate(conversation: list[dict[str, str]]) -> dict[str, object] | None:
    """The share of a conversation's replies that do not open as the one before did."""
    openings = [turn["output"].split()[0] for turn in conversation if turn["output"]]
    if len(openings) < 2:
        return None
    repeats = sum(openings[at] == openings[at - 1] for at in range(1, len(openings)))
    return {
        "score": round(1 - repeats / (len(openings) - 1), 2),
        "label": "repetitive" if repeats else "varied",
        "explanation": f"{repeats} of {len(openings)} replies open like the one before",
    }
