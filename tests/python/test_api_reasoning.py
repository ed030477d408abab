"""Where reasoning ends: stop strings apply only after it, and usage counts it."""

import pytest
from conftest import Server
from test_api_chat import HELLO, TOOLS, ask, reply, write_scripted_model

TEMPLATE = "{# <think> <tool_call> #}{{ script }}"
SCRIPTS = {
    "[opens]": ["<think>", "\n", "Plan:", " one.\n\n", "Two.", " \n", "</think>", "\n\n", "Yes.", "\n\nPlan", ": no."],
    "<think>\n": ["Plan: go.", "Go.</think>\n\nDone. Plan: stop."],
    "[direct]": ["\n<", "b>Plan: none."],
}
THOUGHT = "Plan: one.\n\nTwo. "


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    write_scripted_model(folder, SCRIPTS, TEMPLATE)
    with Server(folder, "--served-model-name", "actor", "--threads", 1) as server:
        yield server


@pytest.mark.parametrize(
    ("script", "stop", "expected"),
    [
        ("[opens]", "Plan:", reply("Yes.\n\n", THOUGHT)),
        ("[opens]", "\n", reply("Yes.", THOUGHT)),
        ("[opens]", ">\n\nYes", reply("Yes.\n\nPlan: no.", THOUGHT)),
        ("[opens]", "Yes", reply("", THOUGHT)),
        ("<think>\n", "Plan:", reply("Done. ", "Plan: go.Go.")),
        ("<think>\n", ".", reply("Done", "Plan: go.Go.")),
        ("[direct]", "Plan:", reply("\n<b>")),
        ("[direct]", "<b>", reply("\n")),
    ],
)
def test_a_stop_string_applies_to_the_answer(thinker, script, stop, expected):
    assert ask(thinker, script, stop=[stop]) == expected


def test_a_reply_that_ends_undecided_loses_no_text(thinker):
    assert ask(thinker, "[direct]", stop=["x"], max_tokens=1) == reply("\n<", end="length")


def test_a_completion_stops_anywhere(thinker):
    assert thinker.complete(prompt="[opens]", stop="Plan:", temperature=0)["choices"][0]["text"] == "<think>\n"


def reasoning_tokens(server, script=None, **fields):
    fields |= {"messages": HELLO, "temperature": 0, "chat_template_kwargs": {"script": script}}
    details = server.chat(**fields)["usage"]["completion_tokens_details"]
    streamed = server.chat(**fields, stream=True, stream_options={"include_usage": True})[-1]
    assert streamed["usage"]["completion_tokens_details"] == details
    return details["reasoning_tokens"]


def test_usage_counts_the_tokens_between_the_markers(thinker):
    pieces = SCRIPTS["[opens]"]
    between = pieces.index("</think>") - pieces.index("<think>") - 1
    assert reasoning_tokens(thinker, "[opens]") == between
    assert reasoning_tokens(thinker, "[opens]", n=3, include_reasoning=False) == 3 * between
    assert reasoning_tokens(thinker, "[opens]", max_tokens=3) == 2
    assert reasoning_tokens(thinker, "<think>\n") == 2
    assert reasoning_tokens(thinker, "[direct]") == 0


@pytest.mark.parametrize(
    ("markers", "pieces", "expected"),
    [
        (
            "<|channel|> <|message|>",
            [
                "<|channel|>analysis<|message|>",
                "a b",
                "<|end|>",
                "<|start|>assistant<|channel|>final<|message|>",
                "c d",
            ],
            reply("c", "a b"),
        ),
        ("<|tool_call> <channel|>", ["<|channel>", "thought\n", "a b", "<channel|>", "c d"], reply("c", "a b")),
        ("[THINK] [TOOL_CALLS]", ["[THINK]", "a b", "[/THINK]", "c d"], reply("c", "a b")),
        (
            "<think> <tool_call> <function=",
            ["<think>", "a b", "<tool_call>\n<function=weather>\n</function>\n</tool_call>", "c d"],
            reply("c", "a b", [("weather", {})], "tool_calls"),
        ),
    ],
    ids=["harmony", "gemma4", "mistral", "a call ends it"],
)
def test_each_format_has_its_boundary(tmp_path, markers, pieces, expected):
    write_scripted_model(tmp_path, {"[go]": pieces}, "{# " + markers + " #}<|start|>assistant[go]")
    with Server(tmp_path, "--served-model-name", "actor", "--threads", 1) as server:
        assert ask(server, stop=[" ", "final"], tools=TOOLS) == expected
        assert reasoning_tokens(server, tools=TOOLS) == 1
