"""How close the output's meaning is to what was expected: the cosine of their MiniLM embeddings."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from ._encoder import Encoder
from ._params import number
from ._values import Verdict, as_text

_MOST_CHARACTERS_IN_A_TOKEN = 64


class SemanticSimilarity:
    def __init__(self, model: str, threshold: float | None = None) -> None:
        if threshold is not None and number("threshold", threshold) > 1:
            raise ValueError(f"params.threshold is {threshold}; write a number from 0 to 1")
        self.threshold = threshold
        if not (Path(model) / "model.safetensors").is_file():
            raise ValueError(
                "params.model must be a `folder` or `huggingface` model with a model.safetensors"
            )
        encoder = Encoder(Path(model))
        self.longest = encoder.max_tokens * _MOST_CHARACTERS_IN_A_TOKEN
        self.embed = lru_cache(maxsize=1024)(encoder.embed)

    def evaluate(self, output: Any, expected: Any) -> Verdict:
        # The tokenizer would work through all of a long text before it cut it, and refuses lone surrogates.
        texts = (
            as_text(value).strip()[: self.longest].encode(errors="ignore") for value in (output, expected)
        )
        ours, theirs = (self.embed(text.decode()) for text in texts)
        score = round(float(ours @ theirs), 5)
        if self.threshold is None:
            return {"score": score}
        return {"score": score, "label": "pass" if score >= self.threshold else "fail"}
