"""Checks at published dimensions, which take too long for CI."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Server, cases


def make_checkpoint(parent, preset):
    subprocess.run([sys.executable, ROOT / "tools/make_checkpoint.py", parent, "--preset", preset], check=True)
    return parent / preset


def check_only_case(folder, longer_than):
    (case,) = cases(folder)
    assert len(case["prompt"]) > longer_than

    with Server(folder, "--dtype", "float32", "--skip-tokenizer-init") as server:
        fields = {"temperature": 0, "ignore_eos": True, "echo": True, "logprobs": 0, "return_token_ids": True}
        choice = server.complete(prompt=case["prompt"], max_tokens=len(case["greedy"]), **fields)["choices"][0]
    assert choice["token_ids"] == case["greedy"]
    expected = case["prompt_logprobs"][1:] + case["greedy_logprobs"]
    assert choice["logprobs"]["token_logprobs"][1:] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "window"), [("gemma4_e2b_layers", 512), ("gemma4_26b_layers", 1024)])
def test_each_kind_of_layer_at_gemma4_dimensions_beyond_the_window(tmp_path, preset, window):
    check_only_case(make_checkpoint(tmp_path, preset), window)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["qwen3_5_real_layers", "qwen3_5_moe_real_layers"])
def test_both_kinds_of_layer_at_qwen3_5_dimensions(tmp_path, preset):
    check_only_case(make_checkpoint(tmp_path, preset), 256)  # transformers takes that many tokens at a time


@pytest.mark.slow
def test_both_kinds_of_layer_at_gemma3_dimensions_beyond_the_window(tmp_path):
    check_only_case(make_checkpoint(tmp_path, "gemma3_real_layers"), 1024)


@pytest.mark.slow
def test_one_layer_at_mistral_dimensions_beyond_the_window(tmp_path):
    check_only_case(make_checkpoint(tmp_path, "mistral_real_layer"), 4096)


@pytest.mark.slow
def test_both_kinds_of_layer_at_gpt_oss_dimensions_beyond_the_window(tmp_path):
    check_only_case(make_checkpoint(tmp_path, "gpt_oss_real_layers"), 128)


@pytest.mark.slow
def test_both_kinds_of_layer_at_minimax_m3_dimensions_beyond_top_k(tmp_path):
    check_only_case(make_checkpoint(tmp_path, "minimax_m3_layers"), 18 * 128)  # 16 blocks are kept


@pytest.mark.slow
def test_one_layer_at_deepseek_v32_dimensions_beyond_top_k(tmp_path):
    """TALUS_TEST_REAL_LAYER may name a folder made earlier."""
    preset = "deepseek_v32_real_layer"
    folder = Path(os.environ.get("TALUS_TEST_REAL_LAYER", tmp_path / preset))
    check_only_case(folder if folder.exists() else make_checkpoint(tmp_path, preset), 2048)  # index_topk


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "top_k"), [("glm5_next_layers", 2048), ("qwen4_layers", 2048), ("qwen4_dense_layers", 32)]
)
def test_recurrent_and_sparse_layers_on_four_streams_beyond_top_k(tmp_path, preset, top_k):
    check_only_case(make_checkpoint(tmp_path, preset), top_k)


@pytest.mark.slow
def test_each_kind_of_layer_at_deepseek_v4_dimensions_beyond_top_k(tmp_path):
    check_only_case(make_checkpoint(tmp_path, "deepseek_v4_real_layers"), 4 * 512)  # index_topk pools
