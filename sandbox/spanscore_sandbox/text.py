"""Makes an evaluator's text fit to send."""


def well_formed(text: str) -> str:
    """An exact `str`, with U+FFFD for each lone surrogate."""
    return str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "replace")


def shortened(text: str, limit: int) -> str:
    return well_formed(text if len(text) <= limit else text[: limit - 1] + "…")
