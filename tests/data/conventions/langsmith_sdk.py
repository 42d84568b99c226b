from langsmith.evaluation import EvaluationResult, run_evaluator


@run_evaluator
def kind(run, example=None):
    assert run.error is None
    return EvaluationResult(key="kind", score=len(run.outputs["output"]), comment=run.run_type)
