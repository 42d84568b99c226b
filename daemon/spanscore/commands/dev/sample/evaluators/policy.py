def evaluate(output: str, terms: list[str]) -> dict[str, object]:
    """Fails a reply that names an unreleased product."""
    if named := [term for term in terms if term in output.lower()]:
        return {"score": 0, "label": "fail", "explanation": f"names the unreleased {' and '.join(named)}"}
    return {"score": 1, "label": "pass"}
