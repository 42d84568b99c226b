"""A BERT sentence encoder, built as an int8 ONNX graph from the model's own weights.

A published int8 graph gives each activation tensor one scale, which a few very large channels decide. That
moves a similarity by up to 0.09. Here each token has its own scale, and those channels are first evened out
against the weights (SmoothQuant, Xiao et al.).
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
from onnx import TensorProto, helper, numpy_helper  # type: ignore[import-not-found]
from safetensors import safe_open  # type: ignore[import-not-found]
from tokenizers import Tokenizer  # type: ignore[import-not-found]

_SAMPLE = "Your order of 3 books ships on Monday, and we will refund the rest. Can I help with anything else?"
_SMOOTHING = 0.6
_RUNTIME_OWN = "com.microsoft"


class Encoder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        pooling = json.loads((folder / "1_Pooling/config.json").read_bytes())
        if (config["model_type"], config["hidden_act"]) != ("bert", "gelu") or not pooling.get(
            "pooling_mode_mean_tokens"
        ):
            raise ValueError("params.model must be a sentence-transformers BERT model with mean pooling")
        self.max_tokens = json.loads((folder / "sentence_bert_config.json").read_bytes())["max_seq_length"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.max_tokens)
        with safe_open(str(folder / "model.safetensors"), "numpy") as weights:
            self.words, positions, kinds = (
                weights.get_tensor(f"embeddings.{name}_embeddings.weight")
                for name in ("word", "position", "token_type")
            )
            self.positions = positions + kinds[0]
            rough = _Graph(weights, config, {})
            seen = rough.session(list(rough.inputs.values())).run(None, self._looked_up(_SAMPLE))
            peaks = {
                name: abs(values[0]).max(axis=0) for name, values in zip(rough.inputs, seen, strict=True)
            }
            smooth = _Graph(weights, config, peaks)
        self.session = smooth.session([smooth.output])

    def embed(self, text: str) -> Any:
        """Of unit length. One text at a time, since a batch is no faster on one thread."""
        mean = self.session.run(None, self._looked_up(text))[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    def _looked_up(self, text: str) -> dict[str, Any]:
        ids = self.tokenizer.encode(text).ids
        return {"tokens": (self.words[ids] + self.positions[: len(ids)])[np.newaxis]}


class _Graph:
    """`peaks` has the largest value in each channel of those layers' inputs that are to be smoothed."""

    def __init__(self, weights: Any, config: dict[str, Any], peaks: dict[str, Any]) -> None:
        self.weights, self.config, self.peaks = weights, config, peaks
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, str] = {}
        """The input of each layer that follows a normalisation, which is where the large channels are."""
        self.output = self.normalised("tokens", "embeddings")
        for number in range(config["num_hidden_layers"]):
            self.output = self.block(self.output, f"encoder.layer.{number}")

    def block(self, x: str, name: str) -> str:
        parts = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        self.inputs[parts[0]] = x
        self.nodes.append(helper.make_node("Split", [self.product(x, *parts)], parts, axis=-1))
        heads = self.config["num_attention_heads"]
        attended = self.op(
            "MultiHeadAttention", *parts, self.bias(*parts), num_heads=heads, domain=_RUNTIME_OWN
        )
        x = self.inputs[wide := f"{name}.intermediate.dense"] = self.residual(
            x, attended, f"{name}.attention.output"
        )
        widened = self.op("BiasGelu", self.product(x, wide), self.bias(wide), domain=_RUNTIME_OWN)
        return self.residual(x, widened, f"{name}.output")

    def residual(self, x: str, change: str, name: str) -> str:
        dense = self.op("Add", self.product(change, f"{name}.dense"), self.bias(f"{name}.dense"))
        return self.normalised(self.op("Add", dense, x), name)

    def normalised(self, x: str, name: str) -> str:
        scale, shift = (self.weights.get_tensor(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        return self.op("LayerNormalization", x, scale, shift, epsilon=self.config["layer_norm_eps"])

    def product(self, x: str, *names: str) -> str:
        weight = np.concatenate([self.weights.get_tensor(f"{name}.weight") for name in names]).T
        if names[0] in self.peaks:
            evening = self.peaks[names[0]] ** _SMOOTHING / abs(weight).max(axis=1) ** (1 - _SMOOTHING) + 1e-6
            x, weight = self.op("Mul", x, 1 / evening), weight * evening[:, np.newaxis]
        step = abs(weight).max(axis=0) / 127 + 1e-12
        whole = np.round(weight / step).astype(np.int8)
        if names[0].endswith("attention.output.dense"):  # Its tokens are alike in size.
            return self.op("DynamicQuantizeMatMul", x, whole, step, domain=_RUNTIME_OWN)
        size = self.op("ReduceMax", self.op("Abs", x), axes=[-1])
        scaled = self.op("DynamicQuantizeMatMul", self.op("Div", x, size), whole, step, domain=_RUNTIME_OWN)
        return self.op("Mul", scaled, size)

    def bias(self, *names: str) -> Any:
        return np.concatenate([self.weights.get_tensor(f"{name}.bias") for name in names])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a value's name, or an array."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [output := f"value{len(self.nodes)}"], **attributes))
        return output

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, name := f"constant{len(self.constants)}"))
        return name

    def session(self, outputs: list[str]) -> Any:
        shape = [1, None, self.config["hidden_size"]]
        tokens, *results = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ("tokens", *outputs)
        )
        graph = helper.make_graph(self.nodes, "encoder", [tokens], results, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_OWN, 1)]
        model = helper.make_model(graph, ir_version=9, opset_imports=versions).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")  # Else sums overflow without VNNI.
        # The fused operator is three times slower than its parts.
        return onnxruntime.InferenceSession(model, options, disabled_optimizers=["SkipLayerNormFusion"])
