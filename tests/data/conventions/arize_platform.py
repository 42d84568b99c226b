import re
from typing import Any, Mapping, Optional

from arize.experimental.datasets.experiments.evaluators.base import (
    CodeEvaluator,
    EvaluationResult,
    JSONSerializable,
)


class MentionsTerm(CodeEvaluator):
    def evaluate(self, *, output: Optional[str] = None, **kwargs: Any) -> EvaluationResult:
        found = [term for term in self.terms if re.search(term, output)]
        details: Mapping[str, JSONSerializable] = {"found": found}
        return EvaluationResult(score=float(bool(found)), label="hit", explanation="looked", metadata=details)
