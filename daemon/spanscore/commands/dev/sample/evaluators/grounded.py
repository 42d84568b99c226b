import re

SMALL_TALK = {"thanks", "asking", "happy", "help", "sorry", "trouble"}


def words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]{4,}|\d+", text.lower()) if word not in SMALL_TALK]


def evaluate(output: str, sources: str) -> dict[str, object]:
    """The share of the answer's words that its sources contain."""
    said, known = words(output), set(words(sources))
    unsupported = [word for word in said if word not in known]
    score = round(1 - len(unsupported) / len(said), 2)
    if score < 0.5:
        missing = ", ".join(unsupported[:5])
        return {"score": score, "label": "invented", "explanation": f"not in the sources: {missing}"}
    found = f"{len(said) - len(unsupported)} of {len(said)} words are in the sources"
    return {"score": score, "label": "grounded", "explanation": found}
