#!/usr/bin/env python3
"""Makes another architecture from SmolLM2's weights, so that real engines run their other code paths on a CPU.

usage: derive_model.py moe|window|long|thin SOURCE_DIR OUT_DIR      (needs numpy)

moe     Mixtral: each MLP becomes four noisy copies behind a random router. Rounding flips routes, as in real mixtures.
window  Mistral with a sliding window of 512 tokens.
long    YaRN to 32,768 tokens. It was not trained for that, so it retrieves badly, but its arithmetic is real.
thin    Two layers, and YaRN to 131,072 tokens. It writes nonsense, and makes 128k affordable.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from weights import Tensors, read, write

EXPERTS, EXPERT_NOISE, THIN_LAYERS = 4, 0.3, 2


def to_mixture(tensors: Tensors, layers: int, width: int) -> None:
    rng = np.random.default_rng(0)
    for layer in range(layers):
        prefix = f"model.layers.{layer}"
        tensors[f"{prefix}.block_sparse_moe.gate.weight"] = rng.normal(0, 0.05, (EXPERTS, width)).astype(np.float32)
        for old, new in (("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")):
            weight = tensors.pop(f"{prefix}.mlp.{old}.weight")
            for expert in range(EXPERTS):
                noise = rng.normal(1, EXPERT_NOISE, weight.shape).astype(np.float32) if new == "w2" else 1
                tensors[f"{prefix}.block_sparse_moe.experts.{expert}.{new}.weight"] = weight * noise


def yarn(factor: int) -> dict[str, object]:
    scaling = {"rope_type": "yarn", "factor": float(factor), "original_max_position_embeddings": 8192}
    return {"max_position_embeddings": 8192 * factor, "rope_scaling": scaling}


def main(kind: str, source: Path, out: Path) -> None:
    shutil.copytree(source, out, ignore=shutil.ignore_patterns(".*", "*.safetensors"), dirs_exist_ok=True)
    config, tensors = json.loads((source / "config.json").read_text()), read(source / "model.safetensors")
    if kind == "moe":
        to_mixture(tensors, config["num_hidden_layers"], config["hidden_size"])
        config.update(
            architectures=["MixtralForCausalLM"], model_type="mixtral", num_local_experts=EXPERTS, num_experts_per_tok=2
        )
    elif kind == "window":
        config.update(architectures=["MistralForCausalLM"], model_type="mistral", sliding_window=512)
    elif kind == "long":
        config.update(yarn(4))
    elif kind == "thin":
        tensors = {
            name: t for name, t in tensors.items() if "layers" not in name or int(name.split(".")[2]) < THIN_LAYERS
        }
        config.update(yarn(16), num_hidden_layers=THIN_LAYERS)
    else:
        sys.exit(__doc__)
    config["head_dim"] = config["hidden_size"] // config["num_attention_heads"]
    (out / "config.json").write_text(json.dumps(config, indent=2))
    write(out / "model.safetensors", tensors)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
