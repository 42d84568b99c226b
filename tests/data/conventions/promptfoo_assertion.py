def get_assert(output, context):
    return {
        "pass": len(output) <= context.get("config", {}).get("limit", 100),
        "score": 0.5,
        "reason": context["vars"]["tenant"],
        "named_scores": {"asked": len(context["prompt"])},
    }
