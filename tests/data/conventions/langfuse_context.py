async def evaluate(ctx: EvaluationContext) -> EvaluationResult:
    seen = ctx.observation
    return EvaluationResult(
        scores=[
            Score(name="answered", value="Paris" in seen.output, data_type="BOOLEAN", comment=seen.input),
            Score(name="plan", value=seen.metadata["plan"], data_type="CATEGORICAL"),
            Score(name="tools", value=",".join(call.name for call in seen.tool_calls), data_type="TEXT"),
            Score(name="online", value=int(ctx.experiment is None), data_type="NUMERIC"),
        ]
    )
