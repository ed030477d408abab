"""/v1/completions and the small routes, against the tiny checkpoints' reference outputs."""

import json
import shutil

import numpy as np
import pytest
from conftest import CHECKPOINTS, Server, cases
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(CHECKPOINTS / "llama" / "tokenizer.json"))
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
EOS = 511


CASE = cases("llama")[0]


def check_references(server, family):
    for case in cases(family):
        fields = {"prompt": case["prompt"], "max_tokens": len(case["greedy"]), "echo": True, "logprobs": 1}
        choice = server.complete(**fields, **GREEDY)["choices"][0]
        assert choice["token_ids"] == case["greedy"]
        first, *rest = choice["logprobs"]["token_logprobs"]
        assert first is None
        assert rest == pytest.approx(case["prompt_logprobs"][1:] + case["greedy_logprobs"], abs=1e-3)


@pytest.mark.parametrize("flags", [[], ["--max-num-batched-tokens", 19]], ids=["whole", "chunked"])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_logprobs_match_transformers(family, flags):
    with Server(CHECKPOINTS / family, "--dtype", "float32", "--threads", 1, *flags) as server:
        check_references(server, family)


def test_openai_client_reads_a_completion(llama):
    reply = llama.client.completions.create(model="alias", prompt=CASE["prompt"], temperature=0)
    (choice,) = reply.choices
    assert choice.text == TOKENIZER.decode(CASE["greedy"][:16])
    assert (reply.object, reply.model, choice.finish_reason) == ("text_completion", "tiny", "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (5, 16, 21)


def test_a_batch_numbers_its_choices_by_prompt(llama):
    texts = ["The weather", "An apple a day"]
    ids = [TOKENIZER.encode(text).ids for text in texts]
    alone = [llama.complete(prompt=text, n=2, seed=5)["choices"] for text in texts]
    for prompts in (texts, ids):
        reply = llama.complete(prompt=prompts, n=2, seed=5)
        assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
        assert [choice["text"] for choice in reply["choices"]] == [choice["text"] for choice in alone[0] + alone[1]]
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))
    assert alone[0][0]["text"] != alone[0][1]["text"]


@pytest.mark.parametrize("extra", [{}, {"echo": True}, {"stop": ["e", "th"]}, {"echo": True, "max_tokens": 0}])
def test_streamed_equals_whole(llama, extra):
    fields = {"prompt": ["Once upon", "héllo 歪"], "n": 2, "seed": 1, "max_tokens": 40, "logprobs": 3} | extra
    whole = llama.complete(**fields, return_token_ids=True)
    *events, last = llama.complete(**fields, return_token_ids=True, stream=True, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert len({event["id"] for event in events}) == 1
    for choice in whole["choices"]:
        parts = [part for event in events for part in event["choices"] if part["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        assert [token for part in parts for token in part["token_ids"]] == choice["token_ids"]
        assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + [choice["finish_reason"]]
        assert parts[0]["prompt_token_ids"] == choice["prompt_token_ids"]
        for key, values in choice["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][key]] == values


def test_stream_interval_gathers_tokens(llama):
    fields = {"prompt": [1, 2], "max_tokens": 1000, "ignore_eos": True, "seed": 1, "return_token_ids": True}
    parts = [event["choices"][0]["token_ids"] for event in llama.complete(**fields, stream=True, stream_interval=50)]
    assert sum(parts, []) == llama.complete(**fields)["choices"][0]["token_ids"]
    assert all(len(part) >= 50 for part in parts[1:-1])


def test_continuous_usage_counts_up(llama):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = llama.complete(prompt=[1, 2], max_tokens=9, stream=True, stream_options=options, **GREEDY)
    counts = np.cumsum([len(event["choices"][0]["token_ids"]) for event in events[:-1]])
    assert [event["usage"]["completion_tokens"] for event in events] == [*counts, 9]


def test_scoring_as_lm_eval_does(llama):
    prompt = CASE["prompt"] + CASE["greedy"][:6]
    scores = llama.complete(prompt=[prompt], echo=True, logprobs=1, max_tokens=1, temperature=0, seed=1234)
    scores = scores["choices"][0]["logprobs"]
    assert len(scores["token_logprobs"]) == len(prompt) + 1
    greedy = [
        value == max(top.values())
        for value, top in zip(scores["token_logprobs"][1:], scores["top_logprobs"][1:], strict=True)
    ]
    assert greedy == [False] * 4 + [True] * 7


def test_text_offsets_point_at_their_tokens(llama):
    prompt = 'She said "no"\nand left'
    choice = llama.complete(prompt=prompt, echo=True, logprobs=0, max_tokens=0)["choices"][0]
    assert choice["text"] == "".join(choice["logprobs"]["tokens"]) == prompt
    assert choice["logprobs"]["text_offset"] == [start for start, _ in TOKENIZER.encode(prompt).offsets]


def test_prompt_logprobs_have_ranks(llama):
    first, *rest = llama.complete(prompt=CASE["prompt"], prompt_logprobs=2)["choices"][0]["prompt_logprobs"]
    assert first is None
    for entries, token, expected in zip(rest, CASE["prompt"][1:], CASE["prompt_logprobs"][1:], strict=True):
        own = entries.pop(str(token))
        assert own["logprob"] == pytest.approx(expected, abs=1e-3)
        assert own["rank"] > 2
        assert [entry["rank"] for entry in entries.values()] == [1, 2]


def test_a_large_reply_arrives_whole(llama):
    prompt = np.random.default_rng(0).integers(0, 500, 1000).tolist()
    fields = {"prompt": [prompt] * 2, "echo": True, "logprobs": 20, "max_tokens": 0, "return_tokens_as_token_ids": True}
    response = llama.request("POST", "/v1/completions", fields)
    assert response.headers["Transfer-Encoding"] == "chunked"
    for choice in response.json()["choices"]:
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in prompt]
        assert {len(top) for top in choice["logprobs"]["top_logprobs"][1:]} == {20, 21}


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}, {"temperature": 1e-30}])
def test_sampling_fields_can_narrow_to_greedy(llama, narrow):
    choice = llama.complete(prompt=CASE["prompt"], return_token_ids=True, **narrow)["choices"][0]
    assert choice["token_ids"] == CASE["greedy"][:16]


@pytest.mark.parametrize("penalty", ["repetition_penalty", "frequency_penalty", "presence_penalty"])
def test_penalties_break_a_loop(llama, penalty):
    tokens = llama.complete(prompt=CASE["prompt"], **{penalty: 2}, **GREEDY)["choices"][0]["token_ids"]
    assert len(set(tokens)) > len(set(CASE["greedy"][:16]))


def test_stopping_fields(llama):
    def run(**fields):
        choice = llama.complete(prompt="Hi", max_tokens=5, return_token_ids=True, **fields)["choices"][0]
        return len(choice["token_ids"]), choice["text"], choice["finish_reason"], choice["stop_reason"]

    eos, letter = {"logit_bias": {EOS: 100}}, {"logit_bias": {TOKENIZER.token_to_id("E"): 100}}
    assert run(**eos) == (1, "", "stop", None)
    assert run(**eos, min_tokens=3)[0] == 4
    assert run(**eos, ignore_eos=True) == (5, "", "length", None)
    assert run(**eos, ignore_eos=True, skip_special_tokens=False)[1] == "<|im_end|>" * 5
    assert run(**letter, stop_token_ids=[36]) == (1, "", "stop", 36)
    assert run(**letter, stop="EE") == (2, "", "stop", "EE")
    assert run(**letter, stop="EE", include_stop_str_in_output=True) == (2, "EE", "stop", "EE")


def test_nulls_neutral_values_and_unknown_fields_change_nothing(llama):
    nulls = dict.fromkeys(["model", "stop", "n", "logprobs", "seed", "max_tokens", "stream", "suffix", "logit_bias"])
    neutral = {"best_of": 1, "top_k": -1, "bad_words": [], "priority": 0, "response_format": {"type": "text"}}
    reply = llama.complete(prompt=CASE["prompt"], **nulls, **neutral, no_such_field=[1], **GREEDY)
    assert reply["choices"][0]["token_ids"] == CASE["greedy"][:16]


def test_truncation(llama):
    def kept(**fields):
        return llama.complete(prompt=[1, 2, 3, 4], **fields, **GREEDY)["choices"][0]["prompt_token_ids"]

    assert kept(truncate_prompt_tokens=3) == [2, 3, 4]
    assert kept(truncate_prompt_tokens=3, truncation_side="right") == [1, 2, 3]
    assert kept(truncate_prompt_tokens=-1) == [1, 2, 3, 4]


def test_cached_tokens_are_reported(llama):
    def cached():
        return llama.complete(prompt=list(range(300, 340)))["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(), cached()] == [0, 32]


def test_request_ids(llama):
    response = llama.request("POST", "/v1/completions", {"prompt": "a", "request_id": "b"}, {"X-Request-Id": 'a"1'})
    assert (response.json()["id"], response.headers["X-Request-Id"]) == ('cmpl-a"1', 'a"1')
    assert llama.complete(prompt="a", request_id="x\r\ny")["id"] == "cmpl-x\r\ny"
    assert llama.complete(prompt="a")["id"] != llama.complete(prompt="a")["id"]


def test_models_version_and_probes(llama):
    models = [(model.id, model.root, model.max_model_len) for model in llama.client.models.list()]
    assert models == [(name, str(CHECKPOINTS / "llama"), 4096) for name in ("tiny", "alias")]
    assert llama.request("GET", "/version").json()["version"].count(".") == 2
    for method, path in [("GET", "/health"), ("HEAD", "/health"), ("GET", "/ping?x=1"), ("POST", "/ping")]:
        assert llama.request(method, path).status == 200


def test_tokenizer_routes(llama):
    text = "Hello 歪<|im_end|>"
    expected = TOKENIZER.encode(text)
    assert llama.post("/tokenize", prompt=text, return_token_strs=True) == {
        "count": len(expected.ids),
        "max_model_len": 4096,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    assert llama.post("/detokenize", tokens=expected.ids) == {"prompt": text}
    chat = llama.post("/tokenize", messages=[{"role": "user", "content": "Hi"}])
    assert chat["tokens"] == TOKENIZER.encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").ids
    settings = json.loads((CHECKPOINTS / "llama" / "tokenizer_config.json").read_text())
    assert llama.request("GET", "/tokenizer_info").json() == settings


def test_without_a_tokenizer():
    with Server(CHECKPOINTS / "llama", "--dtype", "float32", "--threads", 1, "--skip-tokenizer-init") as server:
        choice = server.complete(prompt=CASE["prompt"], echo=True, logprobs=0, max_tokens=2, **GREEDY)["choices"][0]
        assert choice["text"] == ""
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in CASE["prompt"] + CASE["greedy"][:2]]
        for path, fields in [
            ("/v1/completions", {"prompt": "text"}),
            ("/v1/completions", {"prompt": [1], "stop": "x"}),
            ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}),
            ("/tokenize", {"prompt": "text"}),
        ]:
            response = server.request("POST", path, fields)
            assert (response.status, b"--skip-tokenizer-init" in response.body) == (400, True)


@pytest.fixture
def base_model(tmp_path):
    """The tiny Llama with no chat template, and with a publisher's default that makes sampling greedy."""
    folder = shutil.copytree(CHECKPOINTS / "llama", tmp_path / "model")
    (folder / "generation_config.json").write_text('{"top_k": 1}')
    (folder / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|im_end|>"}}')
    return folder


def is_greedy(server, **fields):
    choice = server.complete(prompt=CASE["prompt"], seed=0, return_token_ids=True, **fields)["choices"][0]
    return choice["token_ids"] == CASE["greedy"][:16]


def test_publishers_defaults_and_no_template(base_model):
    with Server(base_model, "--dtype", "float32", "--threads", 1) as server:
        assert is_greedy(server)
        assert not is_greedy(server, top_k=0)
        response = server.request("POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]})
        assert (response.status, b"--chat-template" in response.body) == (400, True)
        assert server.request("GET", "/tokenizer_info").json()["eos_token"] == "<|im_end|>"


def test_each_files_end_token_stops_a_reply(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "llama", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 7}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [8, 9]}))
    with Server(folder, "--threads", 1) as server:
        for token in (7, 8, 9, 511):  # the last is the tokenizer's
            fields = {"prompt": [1], "max_tokens": 3, "logit_bias": {token: 100}}
            assert server.complete(**fields)["usage"]["completion_tokens"] == 1
            assert server.complete(**fields, ignore_eos=True)["usage"]["completion_tokens"] == 3


def test_operators_defaults(base_model):
    flags = ["--generation-config", "vllm", "--override-generation-config", '{"max_new_tokens": 16}']
    with Server(base_model, "--dtype", "float32", "--threads", 1, *flags) as server:
        assert not is_greedy(server)
        assert is_greedy(server, top_k=1, max_tokens=100)
