"""The built-in evaluators. Each is an ordinary evaluator file, run in the sandbox like any other."""

from pathlib import Path
from typing import Any

BUILTIN_IMPORTS = frozenset({"jsonschema", "pydantic_core", "referencing"})
"""The packages that built-ins take from our own dependencies, so that they need no `spanscore install`."""

BUILTIN_REQUIREMENTS: dict[str, tuple[str, ...]] = {
    "semantic_similarity": (
        "onnx>=1.17,<2",
        "onnxruntime>=1.20,<2",
        "safetensors>=0.4,<1",
        "tokenizers>=0.20,<1",
    )
}
"""The packages that a built-in needs from `spanscore install`."""
BUILTIN_PARAMS: dict[str, dict[str, Any]] = {
    "semantic_similarity": {
        "model": {
            "huggingface": "sentence-transformers/all-MiniLM-L6-v2",
            "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
            "files": ["*.json", "model.safetensors"],
        }
    }
}
"""Defaults that name a model, which `spanscore install` has to know of."""

_FOLDER = Path(__file__).parent


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.py"))


def builtin_path(name: str) -> Path:
    return _FOLDER / f"{name}.py"
