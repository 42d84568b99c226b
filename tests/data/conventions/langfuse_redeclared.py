from dataclasses import dataclass


@dataclass
class Score:
    name: str
    value: object
    data_type: str


@dataclass
class EvaluationResult:
    scores: list


def evaluate(ctx):
    return EvaluationResult([Score("empty", "false", "BOOLEAN"), {"name": "n", "value": 2, "dataType": "NUMERIC"}])
