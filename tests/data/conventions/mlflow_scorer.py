from mlflow.entities import AssessmentSource, AssessmentSourceType, Feedback
from mlflow.genai.scorers import scorer


@scorer(name="answers", aggregations=["mean"])
def answers(inputs, outputs, expectations):
    source = AssessmentSource(source_type=AssessmentSourceType.CODE, source_id="v1")
    return [
        Feedback(name="on_topic", value=CategoricalRating.YES, rationale=inputs["input"], source=source),
        Feedback(name="short", value=len(outputs) < 80),
        Feedback(name="judged", error=ValueError("no judge")),
    ]
