"""Run as `to_gguf.py REPOSITORY FILE`: downloads a SmolLM2 model, and writes it in llama.cpp's format.

llama.cpp's own script would do, but it is in no package and needs PyTorch. This uses the same `gguf` library.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
_QUANTIZED = gguf.GGMLQuantizationType.Q8_0


def describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for stored_name, stored in load_file(folder / "model.safetensors").items():
        name, weights = names.get_name(stored_name, try_suffixes=[".weight"]), stored.astype("float32")
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # The rotary embedding turns a head's two halves there, and neighbouring rows here.
            weights = (
                weights.reshape(-1, 2, head_size // 2, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
            )
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, _QUANTIZED), raw_dtype=_QUANTIZED)


def main(repository, path):
    folder = Path(snapshot_download(repository, allow_patterns=_FILES))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    describe(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
