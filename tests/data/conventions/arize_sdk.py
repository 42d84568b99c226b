from arize.experiments.evaluators.base import CodeEvaluator


class Length(CodeEvaluator):
    def evaluate(self, *, input=None, experiment_output=None, **kwargs):
        return len(experiment_output), "long", input
