"""How close the output's meaning is to what was expected: the cosine of their MiniLM embeddings."""

from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
from tokenizers import Tokenizer  # type: ignore[import-not-found]

from ._params import number
from ._values import Verdict, as_text

_MAX_TOKENS = 256  # The length that sentence-transformers reads of each text, for this model.
_MAX_CHARACTERS = 64 * _MAX_TOKENS


class SemanticSimilarity:
    def __init__(self, model: str, threshold: float | None = None) -> None:
        if threshold is not None and number("threshold", threshold) > 1:
            raise ValueError(f"params.threshold is {threshold}; write a number from 0 to 1")
        self.threshold = threshold
        self.tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(_MAX_TOKENS)
        self.session = onnxruntime.InferenceSession(f"{model}/onnx/model_quantized.onnx")
        self.embedding = lru_cache(maxsize=1024)(self.embed)

    def embed(self, text: str) -> Any:
        """One text at a time: a batch is no faster, and an int8 result would depend on its neighbours."""
        ids = np.array([self.tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    def evaluate(self, output: Any, expected: Any) -> Verdict:
        ours, theirs = (self.embedding(_start_of(value)) for value in (output, expected))
        score = min(round(float(ours @ theirs), 6), 1.0)
        if self.threshold is None:
            return {"score": score}
        return {"score": score, "label": "pass" if score >= self.threshold else "fail"}


def _start_of(value: Any) -> str:
    """The tokenizer would work through all of a long text before it cut it, and refuses lone surrogates."""
    return as_text(value).strip()[:_MAX_CHARACTERS].encode(errors="replace").decode()
