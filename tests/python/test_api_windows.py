"""A model whose layers all have a sliding window needs KV blocks for the window, and not for the whole context."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import CHECKPOINTS, Server, cases

MODEL = CHECKPOINTS / "mistral_window"
COMMON = ["--dtype", "float32", "--skip-tokenizer-init", "--threads", 1, "--max-model-len", 512]
BLOCKS, BLOCK_SIZE = 6, 16
# A window of 21 tokens and a step of 16 touch at most four blocks.
CRAMPED = ["--num-gpu-blocks-override", BLOCKS, "--block-size", BLOCK_SIZE, "--max-num-batched-tokens", 16]


@pytest.fixture(scope="module", params=["--enable-prefix-caching", "--no-enable-prefix-caching"])
def cramped(request):
    with Server(MODEL, *COMMON, *CRAMPED, request.param) as server:
        yield server


def generate(server, prompt, max_tokens, **fields):
    """The new tokens, and the logprobs."""
    fields = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True} | fields
    [choice] = server.complete(prompt=prompt, max_tokens=max_tokens, **fields)["choices"]
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def test_a_context_larger_than_the_cache_matches_the_reference(cramped):
    case = cases(MODEL)[-1]
    assert len(case["prompt"] + case["greedy"]) > 2 * BLOCKS * BLOCK_SIZE
    preemptions = cramped.metric("vllm:num_preemptions_total")
    tokens, logprobs = generate(cramped, case["prompt"], len(case["greedy"]), echo=True)
    assert tokens == case["greedy"]
    assert logprobs[1:] == pytest.approx(case["prompt_logprobs"][1:] + case["greedy_logprobs"], abs=1e-3)
    assert cramped.metric("vllm:num_preemptions_total") == preemptions


def test_requests_that_compete_for_the_blocks_match_the_reference(cramped):
    def check(case):
        tokens, logprobs = generate(cramped, case["prompt"], len(case["greedy"]))
        assert tokens == case["greedy"]
        assert logprobs == pytest.approx(case["greedy_logprobs"], abs=1e-3)

    twice = cases(MODEL) * 2
    with ThreadPoolExecutor(len(twice)) as clients:
        list(clients.map(check, twice))


def test_a_reply_larger_than_the_cache_has_the_bits_of_a_roomy_server(cramped):
    job = {"prompt": cases(MODEL)[0]["prompt"], "max_tokens": 4 * BLOCKS * BLOCK_SIZE, "temperature": 1, "seed": 3}
    with Server(MODEL, *COMMON) as roomy:
        tokens, logprobs = generate(roomy, **job)
    assert len(tokens) == job["max_tokens"]
    assert generate(cramped, **job) == (tokens, logprobs)
