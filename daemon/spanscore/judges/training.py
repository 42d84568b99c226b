"""Trains a student, and measures it on rows that it did not train on. Needs the `distill` extra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from spanscore.analysis.estimates import Z_95
from spanscore.judges.question import Question
from spanscore.judges.student import FORMAT, StudentFile, bucket_bits, features, template_digest

_AGREEMENT, _RECALL = 0.95, 0.90
"""What the student and the model together must keep of the teacher's verdicts, and of each label."""
_FOLDS = 5
_INVERSE_REGULARISATION = 30

_Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Trained:
    """The figures are cross-validated, and count a case that goes to the model as agreeing."""

    file: StudentFile
    local_share: float
    agreement: float
    recall: dict[str, float]


def train(
    question: Question, texts: Sequence[Mapping[str, str]], verdicts: Sequence[str], groups: Sequence[int]
) -> Trained:
    """Rows of one group are alike, so they are never split between training and measuring."""
    labels, truth = np.unique(verdicts, return_inverse=True)
    matrix = _matrix(texts, list(dict.fromkeys(question.variables)), bucket_bits(len(labels)))
    used = np.unique(matrix.indices)
    rows, folds = matrix[:, used], list(GroupKFold(_FOLDS).split(truth, groups=groups))
    confidence, is_right = np.zeros(len(truth)), np.zeros(len(truth), bool)
    for seen, unseen in folds:
        if len(set(truth[seen])) > 1:
            model = _fit(rows[seen], truth[seen])
            probabilities = model.predict_proba(rows[unseen])
            confidence[unseen] = probabilities.max(axis=1)
            is_right[unseen] = model.classes_[probabilities.argmax(axis=1)] == truth[unseen]
    is_local = np.zeros(len(truth), bool)
    for seen, unseen in folds:  # Even the threshold is chosen without the rows that measure it.
        is_local[unseen] = confidence[unseen] > _threshold(confidence[seen], is_right[seen], truth[seen])
    is_kept = is_right | ~is_local

    bias, coefficients = _against_first_label(_fit(rows, truth))
    scale = float(np.abs(coefficients).max()) / 127 or 1.0
    weights = np.zeros((matrix.shape[1], len(bias)), np.int8)
    weights[used] = np.round(coefficients.T / scale)
    file = StudentFile(
        FORMAT,
        question.model,
        template_digest(question),
        question.choices or {},
        tuple(labels.tolist()),
        _threshold(confidence, is_right, truth),
        round(float(is_right[is_local].mean()), 4) if is_local.any() else 1.0,
        tuple(bias.tolist()),
        scale,
        weights.tobytes(),
    )
    recall = {label: float(is_kept[truth == n].mean()) for n, label in enumerate(file.labels)}
    return Trained(file, float(is_local.mean()), float(is_kept.mean()), recall)


def _matrix(texts: Sequence[Mapping[str, str]], variables: list[str], bits: int) -> csr_matrix:
    parts = [features(row[name], variable, bits) for row in texts for variable, name in enumerate(variables)]
    sizes = np.array([len(part) for part in parts])
    values = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    starts = np.concatenate(([0], sizes.cumsum()))[:: len(variables)]
    matrix = csr_matrix((values, np.concatenate(parts), starts), shape=(len(texts), 2**bits))
    matrix.sum_duplicates()
    return matrix


def _fit(rows: csr_matrix, truth: _Array) -> LogisticRegression:
    model = LogisticRegression(C=_INVERSE_REGULARISATION, class_weight="balanced", max_iter=500)
    with threadpool_limits(1):  # More threads only spin, and double the time.
        return model.fit(rows, truth)


def _against_first_label(model: LogisticRegression) -> tuple[_Array, _Array]:
    if len(model.classes_) == 2:
        return model.intercept_, model.coef_
    return model.intercept_[1:] - model.intercept_[0], model.coef_[1:] - model.coef_[0]


def _threshold(confidence: _Array, is_right: _Array, truth: _Array) -> float:
    """The lowest confidence above which the targets hold, with a margin for rows yet to come."""
    order = np.argsort(-confidence, kind="stable")
    is_wrong, truth = ~is_right[order], truth[order]
    errors = is_wrong.cumsum()
    holds = (errors <= _errors_allowed(len(truth), _AGREEMENT)) & (confidence[order] > 0)
    for label in np.unique(truth):
        holds &= (is_wrong & (truth == label)).cumsum() <= _errors_allowed((truth == label).sum(), _RECALL)
    # The student's answers must meet the target on their own, without the cases that go to the model.
    answered = np.flatnonzero(holds & (errors <= (1 - _AGREEMENT) * np.arange(1, len(truth) + 1)))
    return float(confidence[order][answered[-1]]) if len(answered) else 1.0


def _errors_allowed(rows: int, target: float) -> float:
    """The most errors at which the Wilson interval still lies above the target, and at least 0."""
    return max(0.0, rows * (1 - target) - Z_95 * (rows * target * (1 - target)) ** 0.5)
