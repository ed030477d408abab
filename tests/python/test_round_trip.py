"""A reply with reasoning and tool calls, sent back as talus returned it, reaches the next prompt."""

import json
import os
import re
from pathlib import Path

import pytest
from conftest import CHECKPOINTS, Server
from test_api_chat import TOOLS, rendered

QUESTION = {"role": "user", "content": "Q"}
OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'


def call(identifier, arguments):
    return {"id": identifier, "type": "function", "function": {"name": "weather", "arguments": arguments}}


def result(identifier, content):
    return {"role": "tool", "tool_call_id": identifier, "content": content}


def assistant(content=None, *calls, reasoning=None):
    message = {"role": "assistant", "content": content, "reasoning": reasoning, "reasoning_content": reasoning}
    return message | ({"tool_calls": list(calls)} if calls else {})


def serve(template):
    return Server(CHECKPOINTS / "llama", "--chat-template", template, "--threads", 1)


def each_message(body):
    return "{% for m in messages %}{{ m.role[0] }}:" + body + ";{% endfor %}"


JOINS_ARGUMENTS = "{% for c in m.tool_calls or [] %}{{ '(' + c.function.arguments + ')' }}{% endfor %}"
FIRST_CALL = "{% if m.tool_calls %}{{ m.tool_calls[0].function.arguments | tojson }}{% endif %}"
PRINTS_PARTS = (
    "{% if not m.content %}{{ raise_exception('empty') }}{% elif m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ '[' + p.thinking + ']' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
)
ONE_CALL = [assistant(None, call("1", OSLO)), result("1", "cold")]
TWO_CALLS = [assistant("So", call("1", OSLO), call("2", ROME)), result("2", "warm"), result("1", "cold")]
THINKING = {"type": "thinking", "thinking": "Hm"}
CASES = {
    "joins arguments as text": ("{{ m.content }}" + JOINS_ARGUMENTS, ONE_CALL, f"a:({OSLO});t:cold;"),
    "gets text from a client's object": (
        JOINS_ARGUMENTS,
        [assistant(None, call("1", json.loads(OSLO)), call("2", ""), call("3", '{"cut'))],
        f'a:({OSLO})({{}})({{"cut);',
    ),
    "prints arguments as they are": (
        "{% for c in m.tool_calls or [] %}{{ c.function.arguments }}{% endfor %}",
        ONE_CALL,
        f"a:{OSLO};t:;",
    ),
    "prints calls only beside none": (
        "{% if m.content is none %}" + JOINS_ARGUMENTS + "{% else %}{{ m.content }}{% endif %}",
        TWO_CALLS,
        f"a:So;a:({OSLO})({ROME});t:warm;t:cold;",
    ),
    "refuses a second call": (
        "{{ raise_exception('one') if m.tool_calls | length > 1 }}{{ m.content }}" + FIRST_CALL,
        TWO_CALLS,
        f"a:So{OSLO};t:cold;a:{ROME};t:warm;",
    ),
    "drops a second call": (
        "{{ m.content }}" + FIRST_CALL,
        [TWO_CALLS[0], result("x", "cold"), result(None, "warm"), result("y", "more")],
        f"a:So{OSLO};t:cold;a:{ROME};t:warm;t:more;",
    ),
    "has no place for content beside calls": (
        "{% if m.tool_calls %}{{ raise_exception('order') if loop.previtem.role == 'assistant' }}"
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
        "{% else %}{{ m.content }}{% endif %}",
        [TWO_CALLS[0], result("1", "[TOOL_CALLS]"), *ONE_CALL, assistant("Again", call("3", ROME))],
        f"a:So[TOOL_CALLS]weather{OSLO}[TOOL_CALLS]weather{ROME};t:[TOOL_CALLS];"
        f"a:[TOOL_CALLS]weather{OSLO};t:cold;a:Again[TOOL_CALLS]weather{ROME};",
    ),
    "knows nothing of calls": (
        "{{ m.content }}",
        ONE_CALL,
        f'a:[{{"name": "weather", "parameters": {OSLO}}}];t:cold;',
    ),
    "knows only two roles": (
        "{{ raise_exception('order') if (m.role == 'user') != loop.index is odd }}{{ m.content }}",
        [*TWO_CALLS, QUESTION],
        f'a:So\n[{{"name": "weather", "parameters": {OSLO}}}, {{"name": "weather", "parameters": {ROME}}}];'
        "u:warm\ncold\nQ;",
    ),
    "needs short ids": (
        "{% for c in m.tool_calls or [] %}{{ raise_exception('nine') if c.id | length != 9 }}{{ c.id }}"
        "{{ c.function.arguments | tojson }}{% endfor %}{{ m.tool_call_id }}",
        [assistant(None, call("call_0123456789", OSLO), call("a-1", ROME)), result("call_0123456789", "cold")],
        f"a:123456789{OSLO}0000000a1{ROME};t:123456789;",
    ),
    "reads reasoning from a part": (
        PRINTS_PARTS,
        [assistant("A", reasoning="Hm"), assistant(reasoning="Cut"), assistant("")],
        "a:[Hm]A;a:[Cut];a:;",
    ),
    "gets the client's part": (PRINTS_PARTS, [assistant([THINKING, {"type": "text", "text": "A"}])], "a:[Hm]A;"),
    "reads reasoning from a field": (
        "{{ m.reasoning_content }}|{{ m.content + '' }}",
        [
            assistant([THINKING, {"type": "text", "text": "A"}]),
            assistant([{"type": "thinking", "thinking": [{"type": "text", "text": "Nested"}]}]),
            assistant("B") | {"reasoning": "", "reasoning_content": "Second"},
        ],
        "a:Hm|A;a:Nested|;a:Second|B;",
    ),
}


@pytest.mark.parametrize(("body", "turns", "expected"), CASES.values(), ids=CASES)
def test_a_template_that(body, turns, expected):
    with serve(each_message(body)) as server:
        assert rendered(server, [QUESTION, *turns], tools=TOOLS).split(";", 1)[1] == expected


OUTSIDE = os.environ.get("TALUS_TEST_TEMPLATES")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(Path(OUTSIDE).glob("*.jinja")) if OUTSIDE else [], ids=lambda path: path.stem)
def test_an_outside_template_loses_nothing(path):
    """Runs on the folder of publishers' templates that TALUS_TEST_TEMPLATES names."""
    source = path.read_text(encoding="utf-8")
    if re.search(r"\| *map\(.*\| *tojson|in functions", source):
        pytest.skip("transformers cannot print calls with it either")
    with serve(path) as server:
        if server.request("POST", "/tokenize", {"messages": [QUESTION], "tools": TOOLS}).status != 200:
            pytest.skip("it does not take these tools")
        keeps_reasoning = re.search(r"reasoning_content|message\.thinking|block\['thinking'\]", source)
        for count, content in [(1, None), (1, "Announced"), (3, None), (3, "Announced")]:
            calls = [call(f"chatcmpl-tool-{n:016}", json.dumps({"city": f"City{n}"})) for n in range(count)]
            results = [result(each["id"], f"Result{n}") for n, each in enumerate(calls)]
            turns = [QUESTION, assistant(content, *calls, reasoning="Pondered"), *results]
            fields = {"tools": TOOLS, "chat_template_kwargs": {"thinking": True, "enable_thinking": True}}
            always = [f"{name}{n}" for name in ("City", "Result") for n in range(count)]
            at_once = ["Announced"] * bool(content) + ["Pondered"] * bool(keeps_reasoning)

            prompt = rendered(server, turns, **fields)
            assert [text for text in always + at_once if prompt.count(text) != 1] == [], prompt
            assert "{'city'" not in prompt
            for last in (assistant("Answered", reasoning="Checked"), assistant(reasoning="Cut off"), assistant("")):
                prompt = rendered(server, [*turns, last, QUESTION], **fields)
                assert [text for text in [*always, last["content"] or ""] if text not in prompt] == [], prompt
