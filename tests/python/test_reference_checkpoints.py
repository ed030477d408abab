"""talus's reading of each test checkpoint against the reference tools', and those tools against their own sources."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import cases

ROOT = Path(__file__).resolve().parents[2]
PROBE = Path(os.environ.get("TALUS_BUILD", ROOT / "build")) / "tests" / "checkpoint_probe"
FOLDERS = sorted(path.parent for path in (ROOT / "tests/data/checkpoints").glob("*/config.json"))
sys.path.insert(0, str(ROOT / "tools"))

from checkpoints.dequantize import read_dequantized  # noqa: E402

YARN = {"rope_type": "yarn", "factor": 6.0, "original_max_position_embeddings": 2048}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROPES = [
    ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 8192}}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    ("qwen2", {"rope_theta": 1e6, "rope_scaling": YARN}),
    ("qwen3", {"rope_parameters": YARN | {"rope_theta": 3e4, "truncate": False, "beta_fast": 20, "beta_slow": 2}}),
    ("qwen3", {"rope_parameters": YARN | {"attention_factor": 0.8}}),
    ("qwen3", {"rope_parameters": YARN | {"factor": None}}),
    ("glm4_moe", {"head_dim": 96, "rope_scaling": YARN | {"mscale": 0.7}}),
    ("minimax_m2", {"rotary_dim": 64}),
    ("deepseek_v3", {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3}}),
    ("deepseek_v32", {"rope_scaling": YARN | {"mscale_all_dim": 1.0}}),
    ("glm_moe_dsa", {}),
    ("glm4_moe_lite", {}),
    ("mixtral", {}),
    ("ministral3", {}),
]


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def probe_floats(command, folder, requests=""):
    result = subprocess.run([PROBE, command, folder], input=requests.encode(), capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_matrix_equals_its_dequantised_reference(folder):
    tensors = read_dequantized(folder)
    requests, expected = "", []
    for name, weight in tensors.items():
        if weight.ndim == 2 and name.endswith(".weight"):
            module = name.removesuffix(".weight")
            bias = tensors.get(f"{module}.bias", np.empty(0))
            if bias.size != len(weight):  # GPT-2 stores matrices transposed, and the probe takes them as stored
                bias = np.empty(0)
            requests += f"{module} {weight.shape[0]} {weight.shape[1]} {int(bias.size > 0)}\n"
            expected += [weight.ravel(), bias]
    np.testing.assert_allclose(probe_floats("linears", folder, requests), np.concatenate(expected), rtol=2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_transformers_reproduces_expected_json(folder):
    import reference

    model = reference.load_model(folder)
    for stored in cases(folder):
        computed, _ = reference.run_prompt(model, stored["prompt"], len(stored["greedy"]))
        assert reference.largest_difference(stored, computed) <= reference.TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(("model_type", "keys"), ROPES)
def test_rope_and_default_dimensions_equal_transformers(tmp_path, model_type, keys):
    import reference
    import torch
    import transformers

    stored = {"model_type": model_type, "num_hidden_layers": 1, **keys}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    config = reference.transformers_config(stored)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    rope = type(model.rotary_emb)(config)
    expected = np.float32([model.layers[0].self_attn.scaling, rope.attention_scaling, *rope.inv_freq.tolist()])
    np.testing.assert_array_max_ulp(probe_floats("rope", tmp_path), expected, maxulp=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder",
    [folder for folder in FOLDERS if "config_groups" in config_of(folder).get("quantization_config", {})],
    ids=lambda folder: folder.name,
)
def test_compressed_tensors_own_library_reads_the_same_weights(folder):
    library = pytest.importorskip("compressed_tensors")
    from safetensors.torch import load_file

    config = library.QuantizationConfig.model_validate(config_of(folder)["quantization_config"])
    compressor = library.BaseCompressor.get_value_from_registry(config.format)
    stored, ours = load_file(folder / "model.safetensors"), read_dequantized(folder)
    modules = [name.removesuffix("weight_scale") for name in stored if name.endswith(".weight_scale")]
    assert modules
    for module in modules:
        parts = {name.removeprefix(module): tensor for name, tensor in stored.items() if name.startswith(module)}
        parts["weight_scale"] = parts["weight_scale"].float()
        theirs = compressor.decompress(parts, config.config_groups["group_0"])["weight"]
        np.testing.assert_array_equal(ours[f"{module}weight"], theirs.numpy())
