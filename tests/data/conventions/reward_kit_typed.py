from typing import List

from reward_kit import reward_function
from reward_kit.models import EvaluateResult, Message, MetricResult


@reward_function
def brevity(messages, **kwargs):
    return EvaluateResult(score=0.25, reason="brief")


@reward_function(id="overall", requirements=["reward-kit"])
def overall(messages: List[Message], ground_truth=None, **kwargs) -> EvaluateResult:
    reply = messages[-1]
    result = EvaluateResult(score=2, reason=reply.role)
    result.metrics["brevity"] = MetricResult(score=brevity(messages)["score"], reason="brief")
    result.metrics["tool"] = MetricResult(score=1, reason=reply.tool_calls[0].function.name)
    result.metrics["style"] = MetricResult(score=0, reason="no style guide", is_score_valid=False)
    return result
