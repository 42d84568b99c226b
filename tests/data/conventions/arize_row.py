from arize.experiments.evaluators.base import CodeEvaluator, EvaluationResult


class Base(CodeEvaluator):
    def __init__(self, limit=5):
        self.limit = limit


class ShortEnough(Base):
    async def async_evaluate(self, *, dataset_row=None, **_):
        words = len(dataset_row["attributes.output.value"].split())
        return EvaluationResult(score=int(words <= self.limit), label=dataset_row.get("attributes.tenant"))
