from fireworks import reward_function


@reward_function(id="x")
def evaluate(messages, **kwargs):
    return {"score": 1.0, "reason": messages[-1]["content"]}
