"""Writes float weights in each publisher's quantised layout.

A layout's `store` gives the tensors that replace a module's weight, by the last part of their names.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def scale_blocks(weight: Tensor, block: tuple[int, int], largest: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The weight over its block's scale, not yet rounded, and the grid of scales in `dtype`."""
    peaks = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
    scales = (peaks / largest).to(dtype)
    spread = scales.float().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return (weight / spread[: weight.shape[0], : weight.shape[1]]).clamp(-largest, largest), scales


@dataclass
class BlockFp8:
    block: tuple[int, int]

    def config(self) -> dict[str, Any]:
        return {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": self.block}

    def store(self, module: str, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        codes, scales = scale_blocks(weight, self.block, 448, torch.float32)
        return {"weight": codes.to(torch.float8_e4m3fn), "weight_scale_inv": scales}


@dataclass
class CompressedTensors:
    format: str
    group_size: int | None = None
    static_activations: bool = False

    def config(self) -> dict[str, Any]:
        packed = self.format == "pack-quantized"
        numbers = {"num_bits": 4 if packed else 8, "type": "float" if self.format == "float-quantized" else "int"}
        weights = {"strategy": "group" if self.group_size else "channel", "group_size": self.group_size}
        inputs = {"strategy": "tensor"} if self.static_activations else {"strategy": "token", "dynamic": True}
        group = {
            "targets": ["Linear"],
            "weights": {**numbers, **weights, "symmetric": True, "actorder": None},
            "input_activations": None if packed else {**numbers, **inputs, "symmetric": True},
        }
        return {
            "quant_method": "compressed-tensors",
            "format": self.format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": ["lm_head", "re:.*\\.gate$"],
        }

    def store(self, module: str, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        rows, columns = weight.shape
        largest = {"int-quantized": 127, "float-quantized": 448, "pack-quantized": 7.5}[self.format]
        codes, scales = scale_blocks(weight, (1, self.group_size or columns), largest, torch.bfloat16)
        parts = {"weight_scale": scales}
        if self.static_activations:
            parts["input_scale"] = torch.tensor([0.04], dtype=torch.bfloat16)
        if self.format == "float-quantized":
            return parts | {"weight": codes.to(torch.float8_e4m3fn)}
        if self.format == "int-quantized":
            return parts | {"weight": codes.round().to(torch.int8)}
        nibbles = torch.zeros(rows, math.ceil(columns / 8) * 8, dtype=torch.int64)
        nibbles[:, :columns] = codes.round().clamp(-8, 7) + 8
        words = (nibbles.view(rows, -1, 8) << torch.arange(0, 32, 4)).sum(-1)
        return parts | {"weight_packed": words.to(torch.int32), "weight_shape": torch.tensor([rows, columns])}


@dataclass
class ModelSlim:
    static_modules: str  # those whose names contain this are W8A8, and the rest W8A8_DYNAMIC
    float16: bool = False

    def scheme(self, module: str) -> str:
        return "W8A8" if self.static_modules in module else "W8A8_DYNAMIC"

    def store(self, module: str, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        codes, scales = scale_blocks(weight, (1, weight.shape[1]), 127, torch.float32)
        codes = codes.round()
        parts = {"weight": codes.to(torch.int8)}
        if self.scheme(module) == "W8A8_DYNAMIC":
            return parts | {"weight_scale": scales, "weight_offset": torch.zeros_like(scales)}
        input_scale = 0.02 + 0.04 * torch.rand(1)
        input_offset = torch.randint(5, 30, (1,)).float()
        deq_scale = input_scale * scales[:, 0]
        steps = torch.zeros_like(deq_scale) if bias is None else bias / deq_scale
        return parts | {
            "input_scale": input_scale,
            "input_offset": input_offset,
            "quant_bias": (steps - input_offset * codes.sum(1)).round().to(torch.int32),
            "deq_scale": deq_scale.view(torch.int32).long() if self.float16 else deq_scale,
        }


@dataclass
class Mxfp4:
    """gpt-oss's stacked experts. Here `store` takes a whole stack, and gives the endings of its tensors' names."""

    def config(self) -> dict[str, Any]:
        kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": kept}

    def store(self, module: str, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        blocks = weight.transpose(1, 2).contiguous().unflatten(2, (-1, 32))
        exponents = blocks.abs().amax(-1).log2().floor() - 2
        midpoints = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])  # of 0, 0.5, 1, 1.5, 2, 3, 4 and 6
        codes = torch.bucketize(blocks.abs() / exponents.exp2()[..., None], midpoints, out_int32=True)
        codes += 8 * (blocks < 0)
        packed = codes[..., 0::2] + 16 * codes[..., 1::2]
        return {"_blocks": packed.to(torch.uint8), "_scales": (exponents + 127).to(torch.uint8)}


@dataclass
class Fp8WithFp4Experts(BlockFp8):
    """DeepSeek-V4's. Every scale is a power of two, and is stored as its exponent."""

    def store(self, module: str, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        if ".experts." in module:
            stack = Mxfp4().store(module, weight.T[None], None)
            codes = stack["_blocks"][0].flatten(1).view(torch.int8)
            return {"weight": codes, "scale": stack["_scales"][0].view(torch.float8_e8m0fnu)}
        codes, scales = scale_blocks(weight, self.block, 256, torch.float8_e8m0fnu)
        return {"weight": codes.to(torch.float8_e4m3fn), "scale": scales}


Layout = BlockFp8 | CompressedTensors | ModelSlim | Mxfp4
