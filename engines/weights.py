"""Reads and writes safetensors files of bfloat16, a type that numpy lacks, as float32 arrays."""

import json
import struct
from pathlib import Path

import numpy as np

Tensors = dict[str, np.ndarray]


def read(path: Path) -> Tensors:
    raw = np.fromfile(path, dtype=np.uint8)
    size = struct.unpack("<Q", raw[:8].tobytes())[0]
    index = json.loads(raw[8 : 8 + size].tobytes())
    index.pop("__metadata__", None)
    tensors = {}
    for name, entry in index.items():
        start, end = (8 + size + offset for offset in entry["data_offsets"])
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} in {path} is not bfloat16")
        bits = raw[start:end].view(np.uint16).astype(np.uint32) << 16
        tensors[name] = bits.view(np.float32).reshape(entry["shape"])
    return tensors


def write(path: Path, tensors: Tensors) -> None:
    index: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        index[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [end, end + 2 * tensor.size]}
        end += 2 * tensor.size
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for tensor in tensors.values():
            rounded = (tensor.astype(np.float32).view(np.uint32) + 0x8000) >> 16
            file.write(rounded.astype(np.uint16).tobytes())
