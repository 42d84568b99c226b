from braintrust import Score


def handler(input, output, expected, metadata):
    return Score(name="city", score=0.5 if "Paris" in output else 0, metadata={"plan": metadata.get("plan")})
