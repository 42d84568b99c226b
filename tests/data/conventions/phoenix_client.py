from phoenix.evals import create_evaluator


@create_evaluator(name="mentions_paris", kind="code")
def mentions_paris(output: str) -> tuple:
    return "Paris" in output, "looked for the city by name"
