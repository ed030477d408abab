"""Each family's markers, as special tokens, through the server: parsers chosen by the template, ids and grammars."""

import json
import re
import subprocess

import pytest
from conftest import PATIENCE, TALUS, Server
from test_api_chat import HELLO, TOOLS, ask, reply, write_scripted_model

OSLO = ("weather", {"city": "Oslo"})
# The markers, the reply's tokens, and the pattern of a call's id. The first marker ends the reasoning.
FAMILIES = {
    "harmony": (
        ["<|end|>", "<|start|>", "<|channel|>", "<|message|>", "<|call|>", "<|return|>"],
        [
            "<|channel|>",
            "analysis<|message|>Hm.",
            "<|end|>",
            "<|start|>",
            "assistant to=functions.weather<|channel|>commentary",
            "<|message|>",
            '{"city":"Oslo"}',
            "<|call|>",
            "Too far.",
        ],
        r"chatcmpl-tool-\w{16}",
    ),
    "gemma4": (
        ["<channel|>", "<|channel>", "<|tool_call>", "<|tool_response>"],
        [
            "<|channel>",
            "thought\nHm.\n",
            "<channel|>",
            "<|tool_call>",
            'call:weather{city:<|"|>Oslo<|"|>}<tool_call|>',
            "<|tool_response>",
            "Too far.",
        ],
        r"chatcmpl-tool-\w{16}",
    ),
    "mistral": (
        ["[/THINK]", "[THINK]", "[TOOL_CALLS]", "[ARGS]"],
        ["[THINK]", "Hm.", "[/THINK]", "[TOOL_CALLS]", "weather", "[ARGS]", '{"city":"Oslo"}'],
        "[0-9a-f]{9}",
    ),
    "kimi_k2": (
        ["</think>", "<think>", "<|tool_calls_section_begin|>"],
        [
            "<think>",
            "Hm.",
            "</think>",
            "<|tool_calls_section_begin|>",
            '<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{"city":"Oslo"}<|tool_call_end|>',
        ],
        r"functions\.weather:1",
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_served_with_no_flags(family, tmp_path):
    markers, pieces, id_pattern = FAMILIES[family]
    template = "{# " + " ".join(markers) + " #}{{ messages[0].content }}<|start|>assistant[go]"
    tokenizer = write_scripted_model(tmp_path, {"[go]": pieces}, template, markers)
    with Server(tmp_path, "--served-model-name", "actor", "--threads", 1) as server:
        assert ask(server, tools=TOOLS) == reply(reasoning="Hm.", calls=[OSLO], end="tool_calls")
        first = server.chat(messages=HELLO, tools=TOOLS, temperature=0)["choices"][0]["message"]
        second = server.chat(messages=[*HELLO, first], tools=TOOLS, temperature=0)["choices"][0]["message"]
        assert re.fullmatch(id_pattern, second["tool_calls"][0]["id"])

        # The model reasons freely, and then the grammar holds it, whatever it would rather write.
        schema = {"type": "object", "properties": {"city": {"enum": ["Rome"]}}, "required": ["city"]}
        tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
        fields = {"messages": HELLO, "n": 4, "seed": 1, "structured_outputs": {"disable_any_whitespace": True}}
        fields |= {"logit_bias": {tokenizer.token_to_id(markers[0]): 6}, "max_tokens": 300}
        for tool_choice in ("required", tool):
            for choice in server.chat(**fields, tools=[tool], tool_choice=tool_choice, parallel_tool_calls=False)[
                "choices"
            ]:
                message = choice["message"]
                assert (bool(message["reasoning"]), message["content"]) == (True, None)
                assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"city": "Rome"}
        answer_format = {"type": "json_schema", "json_schema": {"schema": schema}}
        for choice in server.chat(**fields, response_format=answer_format)["choices"]:
            assert json.loads(choice["message"]["content"]) == {"city": "Rome"}


@pytest.mark.parametrize(
    ("family", "pieces"),
    [
        (
            "harmony",
            [
                "<|channel|>",
                "analysis<|message|>Hm.",
                "<|end|>",
                "<|start|>",
                "assistant<|channel|>final",
                "<|message|>",
            ],
        ),
        ("gemma4", ["<|channel>", "thought\nHm.\n", "<channel|>"]),
        ("mistral", ["[THINK]", "Hm.", "[/THINK]"]),
    ],
)
def test_the_terminal_chat_keeps_reasoning_apart_from_the_answer(family, pieces, tmp_path):
    markers = FAMILIES[family][0]
    template = (
        "{# " + " ".join(markers) + " #}{% for m in messages if m.role == 'assistant' and m.content != 'Mild.' %}"
        "{{ raise_exception(m.content) }}{% endfor %}<|start|>assistant[go]"
    )
    write_scripted_model(tmp_path, {"[go]": [*pieces, "Mild."]}, template, markers)
    command = [TALUS, "chat", tmp_path, "--temperature", "0", "--log-level", "error"]
    done = subprocess.run(command, check=False, input="a\nb\n", capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("Mild.\n" * 2, "Hm.\n\n" * 2)
