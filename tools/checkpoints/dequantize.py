"""Reads a checkpoint in any published layout as float32 arrays. It shares no code with talus, and needs no torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

Array = NDArray[Any]

NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "I8": "i1", "U8": "u1", "I32": "<i4", "I64": "<i8"}
QUANTIZATION_PARTS = (
    *("weight_packed", "weight_shape", "weight_scale", "weight_scale_inv", "weight_offset"),
    *("input_scale", "input_offset", "input_zero_point", "deq_scale", "quant_bias"),
)


def e4m3_values() -> Array:
    codes = np.arange(256)
    exponent, mantissa = (codes >> 3) & 15, (codes & 7) / 8
    magnitude = np.where(exponent == 0, mantissa * 2.0**-6, (1 + mantissa) * 2.0 ** (exponent - 7))
    return np.where(codes < 128, magnitude, -magnitude).astype(np.float32)


def decode(dtype: str, data: bytes) -> Array:
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if dtype == "F8_E4M3":
        return np.take(e4m3_values(), np.frombuffer(data, np.uint8))
    if dtype == "F8_E8M0":
        return np.exp2(np.frombuffer(data, np.uint8).astype(np.float32) - 127)
    return np.frombuffer(data, NUMPY_TYPES[dtype])


def read_tensors(folder: Path) -> dict[str, Array]:
    """Every tensor as stored, but with bfloat16 and FP8 widened."""
    indexes = sorted(folder.glob("*.safetensors.index.json"))
    shard_of = json.loads(indexes[-1].read_bytes())["weight_map"] if indexes else {}
    tensors = {}
    for path in folder.glob("*.safetensors"):
        for name, stored in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            if not shard_of or shard_of.get(name) == path.name:
                tensors[name] = decode(stored["dtype"], stored["data"]).reshape(stored["shape"])
    return tensors


def scale_block(quantization: dict[str, Any]) -> list[int] | None:
    """The rows and columns that share a scale, unless that is a whole row or matrix."""
    block: list[int] | None = quantization.get("weight_block_size")
    for group in quantization.get("config_groups", {}).values():
        weights = group["weights"]
        block = [1, weights["group_size"]] if weights["strategy"] == "group" else weights.get("block_structure")
    return block


def unpack_nibbles(words: Array, columns: int) -> Array:
    nibbles = (words[:, :, None] >> np.arange(0, 32, 4)) & 15
    return np.asarray(nibbles.reshape(len(words), -1)[:, :columns] - 8)


def scaled_codes(parts: dict[str, Array], block: list[int] | None) -> dict[str, Array]:
    packed = "weight_packed" in parts
    codes = unpack_nibbles(parts["weight_packed"], parts["weight_shape"][1]) if packed else parts["weight"]
    scales = parts["weight_scale_inv" if "weight_scale_inv" in parts else "weight_scale"].astype(np.float32)
    if block:
        scales = scales.repeat(block[0], axis=0).repeat(block[1], axis=1)[: codes.shape[0], : codes.shape[1]]
    else:
        scales = scales.reshape(-1, 1)
    return {"weight": codes.astype(np.float32) * scales}


def modelslim_static(parts: dict[str, Array]) -> dict[str, Array]:
    """The affine map that the publisher's kernel computes, less its rounding of activations."""
    deq_scale = parts["deq_scale"]
    if deq_scale.dtype == np.int64:
        deq_scale = deq_scale.astype(np.uint32).view(np.float32)
    weight = parts["weight"].astype(np.float32)
    steps_at_zero = weight.astype(np.float64) @ np.full(weight.shape[1], parts["input_offset"][0]) + parts["quant_bias"]
    linear = {"weight": weight * (deq_scale / parts["input_scale"].astype(np.float32))[:, None]}
    if "bias" in parts or np.abs(steps_at_zero).max() > 1:
        linear["bias"] = steps_at_zero * deq_scale
    return linear


def mxfp4_stack(blocks: Array, exponents: Array) -> Array:
    """As [expert][input][output], which is how transformers holds gpt-oss's experts."""
    codes = np.stack([blocks & 15, blocks >> 4], axis=-1).reshape(*exponents.shape, 32)
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)[codes]
    scaled = np.ldexp(values, exponents[..., None].astype(np.int32) - 127)
    return np.ascontiguousarray(scaled.reshape(*exponents.shape[:2], -1).swapaxes(1, 2))


def deepseek_v4_weight(codes: Array, scales: Array, block: list[int] | None) -> Array:
    """FP8 in blocks or, if the codes are bytes, two FP4 values in each."""
    if codes.dtype != np.int8:
        return scaled_codes({"weight": codes, "weight_scale": scales}, block)["weight"]
    return np.ascontiguousarray(mxfp4_stack(codes.view(np.uint8)[None], np.log2(scales)[None].round() + 127)[0].T)


def read_dequantized(folder: Path) -> dict[str, Array]:
    """The checkpoint's tensors under the names and shapes that an unquantised one would have."""
    block = scale_block(json.loads((folder / "config.json").read_bytes()).get("quantization_config") or {})
    modules: dict[str, dict[str, Array]] = {}
    for name, tensor in read_tensors(folder).items():
        module, _, part = name.rpartition(".")
        modules.setdefault(module, {})[part] = tensor

    tensors = {}
    for module, parts in modules.items():
        if "deq_scale" in parts:
            parts |= modelslim_static(parts)
        elif "weight_scale" in parts or "weight_scale_inv" in parts:
            parts |= scaled_codes(parts, block)
        elif "scale" in parts and "weight" in parts:
            parts["weight"] = deepseek_v4_weight(parts["weight"], parts.pop("scale"), block)
        for stack in [part.removesuffix("_blocks") for part in parts if part.endswith("_blocks")]:
            parts[stack] = mxfp4_stack(parts.pop(f"{stack}_blocks"), parts.pop(f"{stack}_scales"))
        for part in parts.keys() - QUANTIZATION_PARTS:
            dtype = np.int64 if parts[part].dtype == np.int64 else np.float32
            tensors[f"{module}.{part}".lstrip(".")] = parts[part].astype(dtype, copy=not parts[part].flags.writeable)
    return tensors
