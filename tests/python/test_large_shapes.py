"""Checks at published dimensions, which take too long for CI."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Server, cases


@pytest.mark.slow
def test_one_layer_at_deepseek_v32_dimensions_beyond_top_k(tmp_path):
    """TALUS_TEST_REAL_LAYER may name a folder made earlier."""
    preset = "deepseek_v32_real_layer"
    folder = Path(os.environ.get("TALUS_TEST_REAL_LAYER", tmp_path / preset))
    if not folder.exists():
        subprocess.run([sys.executable, ROOT / "tools/make_checkpoint.py", tmp_path, "--preset", preset], check=True)
    (case,) = cases(folder)
    assert len(case["prompt"]) > 2048  # index_topk

    with Server(folder, "--dtype", "float32", "--skip-tokenizer-init") as server:
        fields = {"temperature": 0, "ignore_eos": True, "echo": True, "logprobs": 0, "return_token_ids": True}
        choice = server.complete(prompt=case["prompt"], max_tokens=len(case["greedy"]), **fields)["choices"][0]
    assert choice["token_ids"] == case["greedy"]
    expected = case["prompt_logprobs"][1:] + case["greedy_logprobs"]
    assert choice["logprobs"]["token_logprobs"][1:] == pytest.approx(expected, abs=1e-3)
