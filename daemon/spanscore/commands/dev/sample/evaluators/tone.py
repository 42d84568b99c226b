def evaluate(output: str) -> str:
    """A label with no score."""
    reply = output.lower()
    if "sorry" in reply:
        return "apologetic"
    return "warm" if "thanks" in reply or "happy" in reply else "neutral"
