"""/v1/chat/completions, on a model built to recite fixed scripts and on a real one."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from conftest import CHECKPOINTS, REAL_MODEL, Server
from safetensors.numpy import save_file
from tokenizers import Tokenizer, processors

# A prompt that ends in a key is answered with that key's tokens, then the end token.
SCRIPTS = {
    "[alphabet]": ["ABC", "DE", "FG", "HIJ", "KLM"],
    "[bytes]": ["æ", "Ń", "ª"],  # the three bytes of 歪, as byte-level BPE spells them
    "[calls]": [
        '<tool_call>\n{"name": "wea',
        'ther", "arguments": {"city": ',
        '"Oslo"}}\n</tool_call>\n<tool_call>\n{"name": "weather", ',
        '"arguments": {"city": "Rome"}}\n</tool_call>',
    ],
    "<think>\n": ["Plan. ", "Write.</think><tool_call>", '{"name": "weather", "arguments": {}}</tool_call>'],
    "<think>\n\n</think>\n\n": ["Plain ", "answer."],
}
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content or '' }}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments.city }}{% endfor %};{% endfor %}"
    "{% if script %}{{ script }}{% elif enable_thinking %}{{ '<think>\\n' }}"
    "{% else %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
)
VOCAB, WIDTH, EOS = 640, 64, 511  # more rows than the tokenizer has entries
HELLO = [{"role": "user", "content": "Hello"}]
PARAMETERS = {"type": "object", "properties": {"z": {"type": "string"}, "city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Now", "parameters": PARAMETERS}}]


def write_scripted_model(folder, scripts=SCRIPTS, template=TEMPLATE, special_tokens=()):
    """A Llama whose layers add nothing, so that the head maps each token straight to its successor."""
    source = CHECKPOINTS / "llama"
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    chains = [[key, *pieces] for key, pieces in scripts.items()]
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.add_tokens([piece for chain in chains for piece in chain if tokenizer.token_to_id(piece) is None])
    tokenizer.save(str(folder / "tokenizer.json"))
    shutil.copy(source / "tokenizer_config.json", folder)
    (folder / "chat_template.jinja").write_text(template)
    config = json.loads((source / "config.json").read_text())
    config |= {"vocab_size": VOCAB, "num_hidden_layers": 1, "tie_word_embeddings": False, "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config))

    ids = [[*map(tokenizer.token_to_id, chain), EOS] for chain in chains]
    embedding, head = np.zeros((2, VOCAB, WIDTH))
    for axis, (token, successor) in enumerate(pair for chain in ids for pair in pairwise(chain)):
        embedding[token, axis] = 1
        head[successor, axis] = 5
    shapes = {"self_attn.q": (128, WIDTH), "self_attn.k": (64, WIDTH), "self_attn.v": (64, WIDTH)}
    shapes |= {"self_attn.o": (WIDTH, 128), "mlp.gate": (160, WIDTH), "mlp.up": (160, WIDTH), "mlp.down": (WIDTH, 160)}
    tensors = {f"model.layers.0.{name}_proj": np.zeros(shape) for name, shape in shapes.items()}
    for norm in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"):
        tensors[f"model.{norm}"] = np.ones(WIDTH)
    tensors |= {"model.embed_tokens": embedding, "lm_head": head}
    weights = {f"{name}.weight": values.astype(np.float32) for name, values in tensors.items()}
    save_file(weights, folder / "model.safetensors")
    return tokenizer


@pytest.fixture(scope="module")
def actor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    write_scripted_model(folder)
    flags = ["--served-model-name", "actor", "--threads", 1, "--enable-auto-tool-choice"]
    flags += ["--tool-call-parser", "hermes", "--reasoning-parser", "deepseek_r1"]
    with Server(folder, *flags, "--default-chat-template-kwargs", '{"enable_thinking": true}') as server:
        yield server


def summary(choice):
    message = choice.message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
    assert len({call.id for call in message.tool_calls or []}) == len(calls)
    reasoning = getattr(message, "reasoning", None)
    assert reasoning == getattr(message, "reasoning_content", None)
    assert message.role == "assistant"
    return {"reasoning": reasoning, "content": message.content or "", "calls": calls, "end": choice.finish_reason}


def ask(server, script=None, model="actor", messages=HELLO, **fields):
    """One reply, which the openai client must read alike whole and streamed."""
    from openai.lib.streaming.chat import ChatCompletionStreamState

    fields = {"temperature": 0, "chat_template_kwargs": {"script": script}} | fields
    create = server.client.chat.completions.create
    whole = summary(create(model=model, messages=messages, extra_body=fields).choices[0])
    state = ChatCompletionStreamState()
    for chunk in create(model=model, messages=messages, stream=True, extra_body=fields):
        assert chunk.object == "chat.completion.chunk"
        state.handle_chunk(chunk)
    assert summary(state.current_completion_snapshot.choices[0]) == whole
    return whole


def reply(content="", reasoning=None, calls=(), end="stop"):
    return {"reasoning": reasoning, "content": content, "calls": list(calls), "end": end}


def rendered(server, messages, **fields):
    return server.post("/detokenize", tokens=server.post("/tokenize", messages=messages, **fields)["tokens"])["prompt"]


def test_a_stop_string_over_several_tokens_is_never_streamed(actor):
    assert ask(actor, "[alphabet]", stop=["DEFGHIJ"]) == reply("ABC")
    assert ask(actor, "[alphabet]", stop=["DEFGX"]) == reply("ABCDEFGHIJKLM")
    assert ask(actor, "[alphabet]", stop=["DEFGHIJ"], max_completion_tokens=3) == reply("ABCDEFG", end="length")


def test_a_character_over_several_tokens_stays_whole(actor):
    assert ask(actor, "[bytes]") == reply("歪")
    assert ask(actor, "[bytes]", max_tokens=2) == reply("\ufffd", end="length")


def test_logprobs_carry_each_tokens_bytes(actor):
    fields = {"messages": HELLO, "chat_template_kwargs": {"script": "[bytes]"}, "logprobs": True, "top_logprobs": 2}
    entries = actor.chat(**fields, temperature=0)["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries) == "歪<|im_end|>".encode()
    assert [[top["logprob"] for top in entry["top_logprobs"]] for entry in entries] == [
        pytest.approx([0, -40], abs=0.1)  # a unit vector normalises to length 8, and the head's weight is 5
    ] * 4
    events = actor.chat(**fields, temperature=0, stream=True)
    assert [entry for event in events for entry in event["choices"][0]["logprobs"]["content"]] == entries


def test_tool_calls(actor):
    calls = [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
    assert ask(actor, "[calls]", tools=TOOLS) == reply(calls=calls, end="tool_calls")
    assert ask(actor, "[calls]", tools=TOOLS, parallel_tool_calls=False) == reply(calls=calls[:1], end="tool_calls")


@pytest.mark.parametrize("fields", [{"tools": []}, {"tools": None}, {"tools": TOOLS, "tool_choice": "none"}])
def test_without_tools_a_call_is_text(actor, fields):
    assert ask(actor, "[calls]", **fields) == reply("".join(SCRIPTS["[calls]"]))


def test_one_token_ends_the_reasoning_and_starts_a_call(actor):
    called = {"calls": [("weather", {})], "end": "tool_calls"}
    assert ask(actor, tools=TOOLS) == reply(reasoning="Plan. Write.", **called)
    assert ask(actor, tools=TOOLS, include_reasoning=False) == reply(**called)


@pytest.mark.parametrize("off", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}])
def test_with_thinking_off_the_answer_is_content(actor, off):
    assert ask(actor, **off) == reply("Plain answer.")


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("result", ["Sunny", [{"type": "text", "text": "Sunny"}]])
def test_history_reaches_the_prompt(actor, name, result):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    history = [
        {"role": "user", "content": "{{ 6 * 7 }}"},
        {"role": "assistant", "content": None, name: "Hmm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
    expected = json.dumps(TOOLS[0]) + "user:{{ 6 * 7 }};assistant:HmmOslo;tool:Sunny;<think>\n"
    assert rendered(actor, history, tools=TOOLS) == expected
    assert ask(actor, "[bytes]", messages=history) == reply("歪")


def test_an_id_beyond_the_tokenizer_can_be_sent_back(actor):
    choice = actor.complete(prompt=[1], max_tokens=2, logit_bias={600: 100}, logprobs=1, return_token_ids=True)
    assert (choice["choices"][0]["token_ids"], choice["choices"][0]["text"]) == ([600, 600], "")
    assert actor.complete(prompt=[1, 600], max_tokens=0, echo=True)["choices"][0]["text"] == '"'
    assert actor.post("/detokenize", tokens=[600]) == {"prompt": ""}


def test_chat_equals_a_completion_of_its_prompt(llama):
    fields = {"n": 2, "seed": 3, "max_tokens": 8, "return_token_ids": True, "prompt_logprobs": 1}
    chat = llama.chat(messages=HELLO, **fields)
    plain = llama.complete(prompt="<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n", **fields)
    for ours, theirs in zip(chat["choices"], plain["choices"], strict=True):
        assert (ours["message"]["content"], ours["token_ids"]) == (theirs["text"], theirs["token_ids"])
        assert chat["prompt_token_ids"] == theirs["prompt_token_ids"]
        assert chat["prompt_logprobs"] == theirs["prompt_logprobs"]


def test_a_chat_gets_only_its_templates_bos(tmp_path):
    tokenizer = Tokenizer.from_file(str(CHECKPOINTS / "llama" / "tokenizer.json"))
    bos = ("<|endoftext|>", 509)
    tokenizer.post_processor = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[bos])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "<|endoftext|>{{ messages[0].content }}"
    with Server(CHECKPOINTS / "llama", "--tokenizer", tmp_path, "--chat-template", template) as server:
        fields = {"max_tokens": 1, "return_token_ids": True}
        expected = tokenizer.encode("Hello").ids
        assert expected.count(509) == 1
        assert server.chat(messages=HELLO, **fields)["prompt_token_ids"] == expected
        assert server.complete(prompt="Hello", **fields)["choices"][0]["prompt_token_ids"] == expected


def test_choices_share_one_copy_of_the_tools():
    tools = [TOOLS[0] | {"unused": [0] * 200_000}]  # about 10 MiB once parsed

    def peak_mib(n):
        server.chat(messages=HELLO, tools=tools, n=n, max_tokens=1)
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024

    with Server(CHECKPOINTS / "llama", "--threads", 1, "--tool-call-parser", "glm45") as server:
        alone = peak_mib(1)
        assert peak_mib(128) - alone < 400


def test_continuing_the_final_message(llama):
    messages = [*HELLO, {"role": "assistant", "content": "Well"}]
    assert rendered(llama, messages, continue_final_message=True).endswith("<|im_start|>assistant\nWell")


def test_a_real_model_answers():
    with Server(REAL_MODEL, "--max-model-len", 512, "--max-num-seqs", 4) as server:
        question = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of France?"}]}]
        answer = ask(server, model=REAL_MODEL, messages=question, max_completion_tokens=12)
        assert "Paris" in answer["content"]
        stopped = ask(server, model=REAL_MODEL, messages=question, stop=" Paris")
        assert stopped == reply(answer["content"].partition(" Paris")[0])
