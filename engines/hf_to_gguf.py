#!/usr/bin/env python3
"""Converts SmolLM2, a Llama, from safetensors to GGUF. It needs only gguf and numpy.

usage: hf_to_gguf.py MODEL_DIR OUT.gguf f16|f32
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from weights import read

Config = dict[str, Any]
FILE_TYPES = {"f32": (0, np.float32), "f16": (1, np.float16)}


def add_architecture(writer: gguf.GGUFWriter, config: Config) -> None:
    heads = config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Config, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    settings = json.loads((source / "tokenizer_config.json").read_text())
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()}
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    ids = range(config["vocab_size"])
    types = [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in ids]
    merges = [own if isinstance(own, str) else " ".join(own) for own in tokenizer["model"]["merges"]]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts[index] for index in ids])
    writer.add_token_types(types)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_unk_token_id(0)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(settings["chat_template"])


def pair_up(tensor: np.ndarray, heads: int) -> np.ndarray:
    """Transformers rotates the halves of a head, and ggml its adjacent pairs."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def main(source: Path, out: Path, precision: str) -> None:
    file_type, dtype = FILE_TYPES[precision]
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(source.name)
    writer.add_file_type(file_type)
    add_architecture(writer, config)
    add_tokenizer(writer, config, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read(source / "model.safetensors").items():
        if "q_proj" in name:
            tensor = pair_up(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            tensor = pair_up(tensor, config["num_key_value_heads"])
        new_name = names.get_name(name, try_suffixes=(".weight",))
        if new_name is None:
            sys.exit(f"a Llama has no tensor {name}")
        writer.add_tensor(new_name, tensor if tensor.ndim == 1 else tensor.astype(dtype))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[3] not in FILE_TYPES:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
