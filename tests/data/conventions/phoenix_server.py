def evaluate(output, reference=None, input=None, metadata=None):
    return {"polite": "please" in input, "plan": metadata["plan"], "length": {"score": len(output)}}
