"""Formats that write arguments without JSON's quotes get their types from the whole of the tool's schema."""

import pytest
from conftest import Server
from test_api_chat import HELLO, ask, write_scripted_model

NS = "]<]minimax[>["


def dsml(string):
    return (
        '<｜DSML｜function_calls><｜DSML｜invoke name="f">'
        '<｜DSML｜parameter name="kind" string="true">name</｜DSML｜parameter>'
        f'<｜DSML｜parameter name="v" string="{string}">2024</｜DSML｜parameter>'
        "</｜DSML｜invoke></｜DSML｜function_calls>"
    )


# Each calls f with kind = name and v = 2024.
CALLS = {
    "glm45": "<tool_call>f<arg_key>kind</arg_key><arg_value>name</arg_value>"
    "<arg_key>v</arg_key><arg_value>2024</arg_value></tool_call>",
    "qwen3_coder": "<tool_call><function=f><parameter=kind>\nname\n</parameter>"
    "<parameter=v>\n2024\n</parameter></function></tool_call>",
    "minimax_m3": f'{NS}<tool_call>{NS}<invoke name="f">{NS}<kind>name{NS}</kind>{NS}<v>2024{NS}</v>'
    f"{NS}</invoke>{NS}</tool_call>",
    "deepseek_v32": dsml("false"),
}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def with_v(schema, **others):
    return {"type": "object", "properties": {"v": schema}, **others}


def tagged(kind, schema):
    return {"properties": {"kind": {"const": kind}, "v": schema}}


SCHEMAS = [
    (with_v({"$ref": "#/$defs/Year"}, **{"$defs": {"Year": STRING}}), "2024"),
    (with_v({"anyOf": [{"$ref": "#/definitions/a~1b"}, {"type": "null"}]}, definitions={"a/b": STRING}), "2024"),
    (with_v({"$ref": "#/anyOf/1/properties/w"}, anyOf=[{}, {"properties": {"w": STRING}}]), "2024"),
    ({"$ref": "#/$defs/Root", "$defs": {"Root": with_v(STRING)}}, "2024"),
    (with_v({"const": "2024"}), "2024"),
    (with_v({"enum": ["2024", 7]}), "2024"),
    (with_v({"pattern": "^[0-9]+$"}), "2024"),
    (with_v({"allOf": [{"type": ["string", "integer"]}, STRING]}), "2024"),
    (with_v({"anyOf": [{"$ref": "#/properties/v"}, STRING]}), "2024"),
    ({"anyOf": [{"properties": {"w": INTEGER}}, with_v(STRING)]}, "2024"),
    ({"properties": {"w": INTEGER}, "allOf": [with_v(STRING)]}, "2024"),
    ({"additionalProperties": STRING}, "2024"),
    ({"patternProperties": {"^[kv]": STRING}}, "2024"),
    ({"if": {"required": ["kind"]}, "then": with_v(STRING)}, "2024"),
    ({"oneOf": [tagged("count", INTEGER), tagged("name", STRING)]}, "2024"),
    ({"oneOf": [tagged("count", STRING), tagged("name", INTEGER)]}, 2024),
    (with_v({"$ref": "#/$defs/Year"}, **{"$defs": {"Year": INTEGER}}, additionalProperties=STRING), 2024),
    (with_v({"type": ["string", "integer"]}), 2024),
    (with_v({"$ref": "#/nowhere"}), 2024),
    ({"$ref": "#"}, 2024),
]


def arguments(server, script, parameters):
    [(_, found)] = ask(server, script, tools=[{"function": {"name": "f", "parameters": parameters}}])["calls"]
    return found


def serve(folder, parser, **scripts):
    write_scripted_model(folder, {f"[{name}]": [text] for name, text in scripts.items()})
    return Server(folder, "--served-model-name", "actor", "--threads", 1, "--tool-call-parser", parser)


@pytest.mark.parametrize("parser", CALLS)
def test_the_whole_schema_decides_a_type(parser, tmp_path):
    with serve(tmp_path, parser, go=CALLS[parser]) as server:
        for parameters, expected in SCHEMAS:
            assert arguments(server, "[go]", parameters) == {"kind": "name", "v": expected}, parameters


def test_a_call_in_python_keeps_the_types_of_its_literals(tmp_path):
    with serve(tmp_path, "pythonic", go="[f(v='2024', w=[2024, True, None])]") as server:
        assert arguments(server, "[go]", {}) == {"v": "2024", "w": [2024, True, None]}


def test_the_advice_for_an_unknown_format_can_be_followed(tmp_path):
    write_scripted_model(tmp_path, {"[go]": ['[{"name": "f", "parameters": {}}]']}, "[go]")
    fields = {"messages": HELLO, "tools": [{"function": {"name": "f"}}], "temperature": 0}
    with Server(tmp_path, "--threads", 1) as server:
        refusal = server.request("POST", "/v1/chat/completions", fields).json()["error"]
        assert "Set 'tool_choice' to 'required'" in refusal["message"]
        [call] = server.chat(**fields, tool_choice="required")["choices"][0]["message"]["tool_calls"]
        assert call["function"] == {"name": "f", "arguments": "{}"}


def test_deepseeks_mark_holds_unless_the_schema_rules_it_out(tmp_path):
    scripts = {"marked": dsml("true"), "quoted": dsml("false").replace("2024", '"2024"')}
    with serve(tmp_path, "deepseek_v32", **scripts) as server:
        assert arguments(server, "[marked]", with_v(INTEGER))["v"] == 2024
        assert arguments(server, "[marked]", with_v({"type": ["integer", "string"]}))["v"] == "2024"
        assert arguments(server, "[marked]", {})["v"] == "2024"
        assert arguments(server, "[quoted]", with_v(STRING))["v"] == "2024"


@pytest.mark.parametrize(
    "pair", [{"prefixItems": [INTEGER], "items": STRING}, {"items": [INTEGER], "additionalItems": STRING}]
)
def test_items_are_typed_by_their_place(pair, tmp_path):
    with serve(tmp_path, "gemma4", go="<|tool_call>call:f{v:[1,2],w:1.5}<tool_call|>") as server:
        parameters = {"properties": {"v": {"$ref": "#/$defs/Pair"}, "w": {"type": ["integer", "string"]}}}
        assert arguments(server, "[go]", parameters | {"$defs": {"Pair": pair}}) == {"v": [1, "2"], "w": "1.5"}
