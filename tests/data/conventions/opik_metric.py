from opik.evaluation.metrics import base_metric, score_result


class Second(base_metric.BaseMetric):
    def score(self, **ignored_kwargs):
        raise AssertionError("Opik builds the class whose name sorts first")


class First(base_metric.BaseMetric):
    def __init__(self, name="lengths"):
        super().__init__(name=name, track=False)

    def score(self, input, output, expected_output, metadata=None, **ignored_kwargs):
        return [
            score_result.ScoreResult(name=self.name, value=len(output), reason=input),
            score_result.ScoreResult(name="broken", value=0.0, reason="no model", scoring_failed=True),
        ]
