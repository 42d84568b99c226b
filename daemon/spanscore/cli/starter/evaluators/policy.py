"""An evaluator is plain Python. `output` is the model's answer; `terms` comes from the config's params."""


def evaluate(output: str, terms: list[str]) -> dict[str, object]:
    found = [term for term in terms if term.casefold() in output.casefold()]
    if found:
        return {"score": 0, "label": "fail", "explanation": f"mentions {', '.join(found)}"}
    return {"score": 1, "label": "pass"}
