from dataclasses import dataclass

from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext


@dataclass
class Short(Evaluator[str, str, dict]):
    limit: int

    async def evaluate(self, ctx: EvaluatorContext[str, str, dict]):
        short = EvaluationReason(value=len(ctx.output) <= self.limit, reason=ctx.inputs)
        return {"short": short, "plan": ctx.metadata["plan"]}
