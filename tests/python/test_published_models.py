"""Published weights against transformers' float32 outputs, which tools/reference_published.py stores."""

import json

import numpy as np
import pytest
from conftest import ROOT, Server

GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def published(name):
    """The model's name on the hub, and its cases."""
    stored = json.loads((ROOT / "tests" / "data" / "published" / f"{name}.json").read_text())
    return stored["model"], stored["cases"]


def expected_logprobs(case):
    return case["prompt_logprobs"][1:] + case["greedy_logprobs"]


def check_greedy(server, case, tolerance):
    fields = {"prompt": case["prompt_text"], "max_tokens": len(case["greedy"]), "echo": True, "logprobs": 0}
    [choice] = server.complete(**fields, **GREEDY)["choices"]
    assert choice["prompt_token_ids"] == case["prompt"]
    assert choice["token_ids"] == case["greedy"]
    assert choice["text"] == case["prompt_text"] + case["greedy_text"]
    assert choice["logprobs"]["token_logprobs"][1:] == pytest.approx(expected_logprobs(case), abs=tolerance)


def logprob_errors(server, cases):
    """Scores transformers' own continuations, since a coarse precision may rightly choose other tokens."""
    errors = []
    for case in cases:
        reply = server.complete(prompt=case["prompt"] + case["greedy"], max_tokens=0, echo=True, logprobs=0)
        errors.extend(np.subtract(reply["choices"][0]["logprobs"]["token_logprobs"][1:], expected_logprobs(case)))
    return np.abs(errors)


# By default only the cache is rounded, to float16. The same rounding moves transformers' logprobs by up to 0.005.
@pytest.mark.parametrize(
    ("flags", "tolerance"), [(["--dtype", "float32"], 1e-3), ([], 0.02)], ids=["float32", "default"]
)
def test_gpt2_gives_transformers_text_and_logprobs(flags, tolerance):
    model, cases = published("gpt2")
    with Server(model, *flags) as server:
        for case in cases:
            check_greedy(server, case, tolerance)


def test_gpt2_stops_at_its_last_learned_position():
    model, cases = published("gpt2")
    positions = 1024
    prompt = (cases[-1]["prompt"] * positions)[: positions - 2]
    with Server(model, "--quantization", "int8") as server:
        assert server.request("GET", "/v1/models").json()["data"][0]["max_model_len"] == positions
        assert server.complete(prompt=prompt, max_tokens=2, **GREEDY)["usage"]["total_tokens"] == positions
        assert server.request("POST", "/v1/completions", {"prompt": prompt, "max_tokens": 3}).status == 400


def test_smollm2_in_float32_gives_transformers_text_and_logprobs():
    model, cases = published("smollm2")
    with Server(model, "--dtype", "float32") as server:
        for case in cases:
            check_greedy(server, case, 1e-3)


# Each bound is on the median, the 90th percentile and the largest error. The comments give what AVX2 measures.
@pytest.mark.parametrize(
    ("flags", "bounds"),
    [
        pytest.param([], (0.0012, 0.005, 0.04), id="default"),  # 0.0006, 0.0028, 0.016
        pytest.param(["--quantization", "int8"], (0.062, 0.25, 1.5), id="int8"),  # 0.049, 0.20, 0.84
        pytest.param(["--quantization", "int4"], (0.5, 2.1, 8), id="int4"),  # 0.41, 1.8, 6.6
    ],
)
def test_smollm2_stays_close_in_a_fast_precision(flags, bounds):
    model, cases = published("smollm2")
    with Server(model, *flags) as server:
        if "bfloat16 inputs" in server.log():
            # Some processors multiply in bfloat16. That rounding costs transformers 0.006, 0.025 and 0.12.
            bounds = np.maximum(bounds, (0.012, 0.045, 0.3))
        np.testing.assert_array_less(np.percentile(logprob_errors(server, cases), [50, 90, 100]), bounds)
