"""Chat templates against Python's jinja2, set up as transformers sets it up."""

import json
import os
import random
import subprocess
from datetime import datetime
from pathlib import Path

import jinja2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

BUILD = Path(os.environ.get("TALUS_BUILD", Path(__file__).resolve().parents[2] / "build"))


@pytest.fixture(scope="module")
def ask():
    program = BUILD / "tests" / "render_template"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def send(**request):
            process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield send
    assert process.returncode == 0


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


JINJA = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
JINJA.filters["tojson"] = tojson

VARIABLES = {
    "s": ' Héllo, 世界 😀\tit\'s "x"\\ \n',
    "w": "straße ΟΔΟΣ İz-b (c\u00a0\u200b\x7f\x01\u2028",
    "n": 7,
    "big": 2**64 - 1,
    "f": [0.1, 1.0, -2.5, 1e16, 1e15, 1.5e-5, 0.0001, -0.0],
    "xs": [3, 1, 2, 1],
    "d": {"z": 1, "a": [True, None, {}], "B": "<é>", "items": 5, "pop": 6},
    "ms": [{"role": "user", "n": 2}, {"role": "tool", "n": 1, "f": {"k": "v"}}, {"role": "User", "n": 3}],
}

EXPRESSIONS = r"""
[s, w, n, big, f, d, (), (1,), "'", missing]
d | tojson, d | tojson(indent=2), d | tojson(separators=(',', ':'), sort_keys=true), [s, w, f, big] | tojson(true)
d | tojson(ensure_ascii=False), d | tojson(ensure_ascii=True)
{1: 2, none: [], 2.5: {}, false: 0} | tojson(indent='\t'), [[1]] | tojson(indent=0)
'a\x41\u00e9\U0001F600\101\q' "b", 1_000, 1.5e3, 2E-2, [[1, 2]].0.1
s[1:3], s[-3:], s[::-1], s[9], s[99], s | length, s.find('界'), s.rfind('l'), s.count('l'), s.index('H')
s.split(), s.split(None, 1), s.rsplit(None, 1), s.split('l'), s.rsplit('l', maxsplit=1), w.splitlines(true)
s.strip(), s.lstrip(' Hé'), s.rstrip(), s.partition(','), s.rpartition('?'), s.replace('', '-', 3)
w.upper(), w.lower(), w.title(), w.capitalize(), w | title, w | capitalize, w.split()
s.startswith((' H', 'x')), s.endswith('x'), s.removeprefix(' H'), s.removesuffix('\n'), '-'.join(d)
'{} {{}} {}'.format(1, s), '{1}{0}{k}'.format(1, 2, k=3), '%s %r %d%%' % (d, s, 4), '%s!' | format(n)
d['items'], d.items() | list, d.pop is defined, d['pop'], d.get('q', 4), d.keys() | list, d.values() | first
d.q is defined, none.q is none, missing is iterable, missing is sequence, missing | length, d['keys'] is defined
-7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 3 ** 2, 2 ** -1, -7.5 // 2, -7.5 % 2, true + 1, big + 1, - n | abs
1 < n < 7, 1 + 2 * 3, 'a' ~ 2 * 3, not 1 in xs, 4 not in xs, 0 or '' or 'z', 1 and [], 1 if 0, 1 if 0 else 2 if 1
ms | selectattr('role', 'equalto', 'user') | list, ms | rejectattr('f') | map(attribute='n') | join('+')
ms | map(attribute='f.k', default='-') | list, d | map('upper') | list, xs | reject('in', [1]) | select('odd') | list
ms | sort(attribute='role', reverse=true), ms | unique(attribute='role') | list, d | dictsort, d | dictsort(true)
xs | min, ms | max(attribute='n'), xs | sum, xs | reverse | list, xs | last, xs.index(2), xs.count(1)
'yes' if [] | select else 'no', none | selectattr('a') | list, missing | items | list, range(9, 0, -4) | list
'a\n\nb\n' | indent, 'a\n\nb' | indent('>', true, true), missing | default(1), '' | d(2, true), none | default(3)
' 4_2 ' | int, '4.9' | int, 'x' | int(5), '1e3' | float, none | float, 2.675 | round(2), 2.5 | round, -2.7 | int
(('<a>' | safe + s + d.B | e) | string | trim + '&') ~ '<', dict(d, z=0, k=1), dict([(1, 2)])
n is divisibleby 7, true is number, true is integer, d is sequence, 0 is false, none is sameas none, 'a1' is lower
""".strip().splitlines()

STATEMENTS = [
    "{% set x = 1 %}{% for i in xs %}{{ x }}{% set x = i + 1 %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if n %}{% set x = 1 %}{% elif s %}b{% else %}c{% endif %}{{ x }}",
    "{% set ns = namespace(a=0) %}{% for i in xs if ns.a < 4 %}{% set ns.a = ns.a + i %}{{ i }}{% endfor %}{{ ns.a }}",
    "{% for i in xs if i > 1 %}{{ loop.index, loop.length, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for i in xs %}{{ loop.previtem }}<{{ loop.cycle('a', 'b') }}>{{ loop.nextitem }};{% endfor %}",
    "{% for i in xs %}{% if i == 1 %}{% continue %}{% elif i == 2 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in xs %}{% break %}{% else %}c{% endfor %}",
    "{% for k, (a, b) in [(1, 'xy')] %}{{ k, a, b }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c, late, i }}{% endmacro %}{% set late = 1 %}"
    "{% for i in [1] %}{{ m(i) }}{{ m(c=2, a=3) | length }}{{ m() }}{% endfor %}",
    "{% macro down(k) %}{{ k }}{{ down(k - 1) if k }}{% endmacro %}{{ down(100) }}",
    "{% set t | trim | upper %} {% set u = 1 %}a{{ n }} {% endset %}[{{ t }}{{ u }}]",
    "{% filter title %}a b{% endfilter %}",
    "{% set g = xs | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% if false %}{{ n | not_in_jinja }}{% endif %}{{ {'a': {'b': '}}'}} }}a\r\nb\rc\n\n",
]


@pytest.mark.parametrize("source", ["{{ " + text + " }}" for text in EXPRESSIONS] + STATEMENTS)
def test_template_matches_jinja(ask, source):
    assert ask(template=source, variables=VARIABLES) == {"text": JINJA.from_string(source).render(VARIABLES)}


# In each rule, a capital letter in angle brackets stands for a String, Number, List, Dict or Any expression.
GRAMMAR = {
    "S": r"""s ; w ; '' ; 'l' ; 'a b,a' ; d.B ;; <S> + <S> ; <A> ~ <A> ; <S>[<N>:<N>] ; <S>[::<N>] ; <S> * 2 ;
        <A>|string ; <A>|trim ; <A>|tojson ; <A>|tojson(indent=1) ; <S>.strip(<S>) ; <S>.replace(<S>, <S>) ;
        <L>|join(<S>) ; <S>.upper() ; <S>|lower ; <S>|title ; <S>|indent(2) ; <S>[<N>]""",
    "N": """0 ; 1 ; -1 ; 2 ; -3 ; n ; true ; 2.5 ;; <N> + <N> ; <N> - <N> * <N> ; <N> // <N> ; <N> % <N> ; <N> / <N> ;
        -<N> ; <A>|length ; <A>|int ; <A>|float ; <S>.find(<S>) ; <S>.count(<S>) ; <N>|abs""",
    "L": """xs ; f ; ms ; [] ;; [<A>, <A>] ; (<A>,) ; <L> + <L> ; <L>[<N>:] ; <L>[<N>:<N>:<N>] ; <S>.split(<S>) ;
        <S>.rsplit(none, <N>) ; <L>|sort ; <L>|select|list ; <L>|unique|list ; <L>|map('string')|list ;
        <D>|dictsort ; <A>|list""",
    "D": "d ; {} ; ms[1] ;; {<S>: <A>, <S>: <A>} ; dict(<D>, z=<A>)",
    "A": """none ; missing ; n ; s ;; <S> ; <S> ; <N> ; <L> ; <D> ; <A> == <A> ; <A> < <A> ; <A> in <A> ; <A> or <A> ;
        <A> and not <A> ; <A> if <A> else <A> ; <A> if <A> ; <A>[<A>] ; <A>.z ; <D>.get(<A>) ; <A>|first ; <A>|last ;
        <L>|max ; <A>|default(<A>) ; <A> is sequence ; <A> is iterable ; <A> is number ; <A> is not mapping""",
}


def generate(rng, kind, depth):
    leaves, branches = GRAMMAR[kind].split(";;")
    first, *holes = rng.choice((branches if depth > 0 else leaves).split(";")).strip().replace(" < ", " \0 ").split("<")
    filled = [generate(rng, hole[0] if rng.random() < 0.95 else "A", rng.randrange(depth)) + hole[2:] for hole in holes]
    return "(" + (first + "".join(filled)).replace("\0", "<") + ")"


def compare_generated(ask, sources):
    """Both engines give the same text or both fail, except that ours may refuse what it does not support."""
    agreed = 0
    for source in sources:
        try:
            expected = JINJA.from_string(source).render(VARIABLES)
        except (jinja2.TemplateError, TypeError, ValueError, AttributeError, ZeroDivisionError):
            expected = None
        answer = ask(template=source, variables=VARIABLES)
        if "supported" not in answer.get("error", ""):
            assert answer.get("text") == expected, (source, answer)
            agreed += expected is not None
    assert agreed > len(sources) / 2


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_generated_expressions(ask, monkeypatch):
    # Folding constants turns some errors, such as slicing a number, into undefined values.
    monkeypatch.setattr(jinja2.nodes.Getitem, "as_const", jinja2.nodes.Expr.as_const)
    rng = random.Random(1)
    count = int(os.environ.get("TALUS_TEST_EXPRESSIONS", "3000"))
    compare_generated(ask, ["{{ " + generate(rng, rng.choice("SNLA"), 4) + " }}" for _ in range(count)])


def test_generated_white_space_control(ask):
    rng = random.Random(2)

    def piece():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        space = "".join(rng.choices([" ", "\t", "\n", "\r\n", "x", "\u00a0"], k=rng.randrange(4)))
        return space + rng.choice(
            [
                f"{{%{left} set a = 1 {right}%}}",
                f"{{{{{left} n {right.strip('+')}}}}}",
                f"{{#{left} note {right}#}}",
                f"{{%{left} raw {right.strip('+')}%}}{space}{{{{{space}{{%{left} endraw {right}%}}",
                "",
            ]
        )

    compare_generated(ask, ["".join(piece() for _ in range(5)) for _ in range(1000)])


def test_additions_of_transformers(ask):
    assert ask(template="a\n {% generation %}\nb{% endgeneration %}", variables={}) == {"text": "a\nb"}
    assert ask(template="{{ raise_exception('No ' ~ 1) }}", variables={}) == {"error": "No 1"}
    before = datetime.now()
    text = ask(template="{{ strftime_now('%d %b %Y%z%Z') }}", variables={})["text"]
    assert text in {moment.strftime("%d %b %Y%z%Z") for moment in (before, datetime.now())}


def test_a_namespaces_list_can_change(ask):
    source = (
        "{% set q = namespace(ids=[]) %}{% for i in xs %}{{ q.ids.append(i) }}{% endfor %}"
        "{{ q.ids.pop(0), q.ids.pop(), q.ids.pop(-2), q.ids }}"
    )
    assert ask(template=source, variables=VARIABLES) == {"text": jinja2.Template(source).render(VARIABLES)}


def repeated(statement):
    return "{% set ns = namespace(x='ab') %}{% for i in range(300) %}" + statement + "{% endfor %}"


REFUSALS = [
    ("a\n{% include 'x' %}", "line 2: the tag 'include' is misplaced or not supported"),
    ("{% if false %}{{ 1 | wordwrap }}{% endif %}", "the filter 'wordwrap' is not supported"),
    ("{% macro m() %}{{ varargs }}{% endmacro %}", "'varargs' is not supported"),
    ("{% for x in [] recursive %}{% endfor %}", "recursive loops are not supported"),
    ("{% if 1 %}", "expected 'endif'"),
    ("{% break %}", "outside a loop"),
    ("\n\n{{ missing.x }}", "line 3: cannot look inside undefined 'missing'"),
    ("{{ [].append(1) }}", "undefined 'append'"),
    ("{% set a = [] %}{% set q = namespace(b=a) %}{{ q.b.append(1) }}", "a list that has another name"),
    ("{% set q = namespace(b=[]) %}{{ q.b.pop() }}", "no such item"),
    ("{{ 'a'.zfill(3) }}", "'zfill' of a string is not supported"),
    ("{{ 1.5 | round(0, 'ceil') }}", "unknown or not supported"),
    ("{{ 9 ** 99 }}", "beyond 2**100"),
    ("{{ range(100001) }}", "longer than 100000"),
    ("{{ 'ab' * 10 ** 12 }}", "past 64 MiB"),
    ("{{ [1] * 10 ** 12 }}", "past 1000000 items"),
    ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "deeper than 200"),
    ("{{ 1" + "+1" * 5000 + " }}", "deeper than 200"),
    ("{% if 1 %}" * 5000, "deeper than 200"),
    ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper than 1000"),
    (repeated("{% set ns.x = [ns.x] %}"), "deeper than 256"),
    (repeated("{% set ns.x = ns.x + ns.x %}"), "past 64 MiB"),
    (repeated("{{ ns.x * 1000000 }}"), "past 64 MiB"),
    (repeated("{% set x = range(100000) %}" * 2), "more than 50000000 steps"),
]


@pytest.mark.parametrize(("source", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusal_names_its_cause(ask, source, cause):
    assert cause in ask(template=source, variables={})["error"]


def user(content):
    return {"role": "user", "content": content}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(arguments, name="weather"):
    return {"id": "call00001", "type": "function", "function": {"name": name, "arguments": arguments}}


SCHEMA = {
    "type": "object",
    "properties": {
        "z": {"type": "string", "description": "A city's <name>"},
        "a": {"type": "integer", "description": "é"},
    },
    "required": ["z"],
}
TOOL = {"type": "function", "function": {"name": "weather", "description": "Météo", "parameters": SCHEMA}}
JOINS_STRINGS = "{% for m in messages %}{{ m.role + ':' + m.content + ';' }}{% endfor %}"
LOOPS_OVER_PARTS = "{% for m in messages %}{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endfor %}"
TAKES_EITHER = (
    "{% for m in messages %}{% if m.content is string %}{{ m.content }}"
    "{% elif m.role != 'tool' %}{{ m.content | map(attribute='text') | join('+') }}{% endif %};{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        (JOINS_STRINGS, [user("{{ 1 }}{% x"), user(parts("a", "b"))], "user:{{ 1 }}{% x;user:a\nb;"),
        ("{{ messages[0].content }}", [user(parts("a", "b"))], "a\nb"),
        (LOOPS_OVER_PARTS, [user("a"), user(parts("b", "c"))], "[a][b][c]"),
        (TAKES_EITHER, [user("a"), user(parts("b", "c")), {"role": "tool", "content": parts("d")}], "a;b+c;d;"),
        (JOINS_STRINGS, [{"role": "assistant", "content": None, "tool_calls": None, "name": None}], "assistant:;"),
        (
            JOINS_STRINGS,
            [{"role": "system", "content": "a"}, user("b"), {"role": "developer", "content": "c"}],
            "system:a\n\nc;user:b;",
        ),
        ("{# 'developer' #}" + JOINS_STRINGS, [{"role": "developer", "content": "c"}], "developer:c;"),
        (
            "{% for m in messages %}{{ m.reasoning, m.reasoning_content, 'tool_calls' in m }}{% endfor %}",
            [
                {"role": "assistant", "reasoning": "a", "tool_calls": []},
                {"role": "assistant", "reasoning_content": "b"},
            ],
            "('a', 'a', False)('b', 'b', False)",
        ),
        (
            "{{ messages[0].tool_calls | map(attribute='function.arguments') | list | tojson }}",
            [{"role": "assistant", "tool_calls": [call(a) for a in ('{"z":1,"a":"é"}', {"k": 2}, "", '{"cut', None)]}],
            '[{"z": 1, "a": "é"}, {"k": 2}, {}, {}, {}]',
        ),
    ],
)
def test_messages_are_normalised(ask, template, messages, expected):
    assert ask(flag=template, messages=messages) == {"text": expected}


def test_tools_and_variables(ask):
    template = "{{ tools | tojson }} {{ documents }} {{ effort }} {{ messages | length }} {{ add_generation_prompt }}"
    assert ask(flag=template, messages=[user("a")], tools=[]) == {"text": "null None  1 True"}
    answer = ask(flag=template, messages=[user("a")], tools=[TOOL], variables={"effort": "low", "messages": []})
    assert answer == {"text": tojson([TOOL]) + " None low 1 True"}


@pytest.mark.parametrize(
    ("fields", "parameter"),
    [
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        ({"messages": [user("a"), {"content": "b"}]}, "messages[1].role"),
        ({"messages": [user(5)]}, "messages[0].content"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].function"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"variables": []}, "chat_template_kwargs"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"flag": "{{ 1 }}", "continue_final_message": True, "add_generation_prompt": False}, "continue_final_message"),
        ({"flag": "{{ raise_exception('roles must alternate') }}"}, "messages"),
    ],
)
def test_bad_request_names_its_field(ask, fields, parameter):
    assert ask(**{"flag": JOINS_STRINGS, "messages": [user("a")], **fields})["parameter"] == parameter


@pytest.mark.parametrize(("content", "expected"), [("m.content", "<a><b "), ("m.content | trim", "<a><b")])
def test_continue_final_message(ask, content, expected):
    template = "{% for m in messages %}<{{ " + content + " }}>{% endfor %}"
    messages = [user("a"), {"role": "assistant", "content": "b "}]
    answer = ask(flag=template, messages=messages, add_generation_prompt=False, continue_final_message=True)
    assert answer == {"text": expected}


def test_order_of_template_sources(ask, tmp_path):
    def render(**fields):
        answer = ask(folder=tmp_path, messages=[user("a")], **fields)
        return answer.get("text") or answer["error"]

    assert render() == "there is no chat template"
    named = [{"name": "tool_use", "template": "with tools"}, {"name": "default", "template": "embedded"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}), encoding="utf-8-sig")
    assert [render(), render(tools=[]), render(tools=[TOOL])] == ["embedded", "embedded", "with tools"]
    assert render(architecture="DeepseekV32ForCausalLM") == "embedded"
    (tmp_path / "chat_template.json").write_text('{"chat_template": "json"}')
    assert render() == "json"
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{% if 1 %}\r\na\r\nb{% endif %}\r\n")
    assert render() == "a\nb"
    (tmp_path / "mine.jinja").write_text("flag")
    assert render(flag=tmp_path / "mine.jinja") == "flag"
    assert "absent.jinja: No such file" in render(flag=tmp_path / "absent.jinja")
    (tmp_path / "chat_template.jinja").write_bytes(b"\n\xe9")
    assert "chat_template.jinja: chat template: line 2: the text is not UTF-8" in render()


def test_special_tokens(ask, tmp_path):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None}
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "<end>"}, "unk_token": "<unk>"}')
    template = "{{ bos_token }}{{ eos_token }}{{ unk_token }}{{ pad_token }}"
    for extra, expected in [({}, "<s><end><unk>"), ({"added_tokens_decoder": {}}, "<s></s><unk>")]:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | extra))
        assert ask(folder=tmp_path, flag=template, messages=[user("a")]) == {"text": expected}


def test_a_folder_with_only_tekken_json_has_mistrals_special_tokens(ask, tmp_path):
    (tmp_path / "tekken.json").write_text("{}")
    fields = {"folder": tmp_path, "flag": "{{ bos_token }}a{{ eos_token }}", "messages": [user("a")]}
    assert ask(**fields) == {"text": "<s>a</s>"}
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<end>"}')
    assert ask(**fields) == {"text": "<s>a<end>"}


ARGUMENTS = {"z": 'Zürich "old"\ntown', "a": 3, "more": {"x": [1.5, True, None]}}
SYSTEM = {"role": "system", "content": "Be brief."}
CALLS = {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [call(ARGUMENTS)]}
RESULT = {"role": "tool", "content": '{"°C": 21}', "tool_call_id": "call00001"}
REPLY = {"role": "assistant", "content": "Mild.", "reasoning_content": "Read it."}


def test_a_strict_template_takes_what_clients_send(ask):
    template = (
        "{% for tool in tools or [] %}{{ '//' + tool.function.description }}{% endfor %}{% for m in messages %}"
        "{% if m.tool_calls and m.content and m.thinking %}{{ raise_exception('one or the other') }}{% endif %}"
        "[{{ m.thinking }}|{{ m.content }}]{% endfor %}"
    )
    messages = [{**CALLS, "content": "Wait."}, CALLS, REPLY]
    answer = ask(flag=template, messages=messages, tools=[{"function": {"name": "f"}}, TOOL])
    assert answer == {"text": "////Météo[Look it up.\nWait.|][Look it up.|][Read it.|Mild.]"}


def test_a_template_that_joins_an_enums_default_to_text_gets_it_as_json(ask):
    template = (
        "{% for tool in tools or [] %}{% for spec in tool.function.parameters.properties.values() %}"
        "{{ '=' + spec.default if spec.enum or spec.oneOf else spec.default is string }};{% endfor %}{% endfor %}"
    )
    properties = {"a": {"enum": [1, 2], "default": 2}, "b": {"enum": ["x"], "default": "x"}, "c": {"default": 3}}
    properties |= {"d": {"oneOf": [{"type": "null"}], "default": None}}
    tools = [{"function": {"name": "f", "parameters": {"properties": properties}}}]
    assert ask(flag=template, messages=[user("a")], tools=tools) == {"text": "=2;=x;False;=null;"}
    lenient = template.replace("+", "~")
    assert ask(flag=lenient, messages=[user("a")], tools=tools) == {"text": "=2;=x;False;=None;"}


@pytest.mark.parametrize("roles", [("system", "developer"), ("developer", "system"), ("system", "system")])
def test_later_instructions_join_the_first_only_if_the_template_would_drop_them(ask, roles):
    first, second = ({"role": role, "content": text} for role, text in zip(roles, "ac", strict=True))
    only_first = (
        "{% for m in messages %}{% if loop.first or m.role not in ['system', 'developer'] %}"
        "{{ m.role }}:{{ m.content }};{% endif %}{% endfor %}"
    )
    assert ask(flag=only_first, messages=[first, user("b"), second]) == {"text": "system:a\n\nc;user:b;"}
    assert ask(flag=only_first, messages=[first, user("b")]) == {"text": f"{roles[0]}:a;user:b;"}
    anywhere = only_first.replace("loop.first", "true")
    assert ask(flag=anywhere, messages=[first, user("b"), second]) == {"text": f"{roles[0]}:a;user:b;{roles[1]}:c;"}


def test_tools_in_typescript(ask):
    def render(parameters):
        tool = {"function": {"name": "f", "description": "One.\n\nTwo.", "parameters": parameters}}
        return ask(flag="{{ tools_ts_str or tools | tojson }}", messages=[user("a")], tools=[tool])["text"]

    properties = {
        "z": {"type": "array", "items": {"$ref": "#/$defs/Unit", "description": "Each."}, "minItems": 1},
        "b": {"type": "integer", "minimum": 0, "maximum": 9, "default": 2},
        "a": {"anyOf": [{"type": "object", "additionalProperties": False}, {"type": ["string", "null"]}]},
    }
    assert render({"$defs": {"Unit": {"enum": ["C", 1]}}, "properties": properties, "required": ["z"]}) == (
        '# Tools\n\n## functions\nnamespace functions {\ninterface Unit "C" | 1\n// One.\n\n// Two.\ntype f = (_: {\n'
        "  // minItems: 1\n  z: Array<\n    // Each.\n    Unit\n  >,\n"
        "  a?: {\n    [k: string]: never\n  } | string | null,\n"
        "  // maximum: 9, minimum: 0\n  // Default: 2\n  b?: number\n}) => any;\n}\n"
    )
    assert render({"properties": {"a": {"const": 1}}}).startswith('[{"function": {"description": "One.')


def test_deepseek_v32_encoder(ask):
    def render(messages, **fields):
        return ask(architecture="DeepseekV32ForCausalLM", messages=messages, **fields)

    start, end = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
    assert render([SYSTEM, user("a")]) == {"text": f"{start}Be brief.<｜User｜>a<｜Assistant｜></think>"}
    calls = {**CALLS, "tool_calls": [call({"z": "x", "a": [1, 2]})]}
    assert render([user("a"), REPLY, user("b"), calls, RESULT], variables={"thinking": True})["text"] == (
        f"{start}<｜User｜>a<｜Assistant｜></think>Mild.{end}<｜User｜>b<｜Assistant｜><think>Look it up.</think>\n\n"
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="weather">\n'
        '<｜DSML｜parameter name="z" string="true">x</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="a" string="false">[1, 2]</｜DSML｜parameter>\n'
        f"</｜DSML｜invoke>\n</｜DSML｜function_calls>{end}\n\n"
        '<function_results>\n<result>{"°C": 21}</result>\n</function_results>\n\n<think>'
    )
    assert f"<functions>\n{tojson(TOOL['function'])}\n</functions>\n" in render([user("a")], tools=[TOOL])["text"]
    unreasoned = render([user("a"), {"role": "assistant", "content": "b"}], variables={"thinking": True})
    assert f"<think></think>b{end}" in unreasoned["text"]
    assert "answers no tool call" in render([user("a"), RESULT])["error"]


def test_deepseek_v4_encoder(ask):
    def render(messages, tools=None, **variables):
        return ask(architecture="DeepseekV4ForCausalLM", messages=messages, tools=tools, variables=variables)["text"]

    start, end = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
    assert render([SYSTEM, user("a")], thinking=False) == f"{start}Be brief.<｜User｜>a<｜Assistant｜></think>"
    assert render([user("a")]).startswith(f"{start}Reasoning Effort: Absolute")
    assert render([user("a"), REPLY, user("b"), user("c")], reasoning_effort="low") == (
        f"{start}<｜User｜>a<｜Assistant｜></think>Mild.{end}<｜User｜>b\n\nc<｜Assistant｜><think>"
    )
    calls = {**CALLS, "tool_calls": [call({"a": 1}) | {"id": "first"}, call({})]}
    results = [RESULT, {"role": "tool", "content": "one", "tool_call_id": "first"}]
    before, after = render([SYSTEM, user("a"), calls, *results], [TOOL], reasoning_effort="low").split("<｜User｜>a")
    assert before.startswith(f"{start}Be brief.\n\n## Tools\n")
    assert f"\n\n{tojson(TOOL['function'])}\n\n" in before
    assert after == (
        '<｜Assistant｜><think>Look it up.</think>\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="weather">\n'
        '<｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        f'<｜DSML｜invoke name="weather">\n\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>{end}<｜User｜>'
        '<tool_result>one</tool_result>\n\n<tool_result>{"°C": 21}</tool_result><｜Assistant｜><think>'
    )


CHATS = [
    ([user(" Hi, 世界\n")], None),
    ([SYSTEM, user("a"), {"role": "assistant", "content": "<think>\nb\n</think>\n\nc"}, user("d")], None),
    ([SYSTEM, user("a")], [TOOL]),
    ([user("a"), CALLS, RESULT], [TOOL, TOOL]),
    ([user("a"), {**CALLS, "content": "Both.", "tool_calls": [call(ARGUMENTS), call({})]}, RESULT, RESULT], [TOOL]),
    ([SYSTEM, user("a"), CALLS, RESULT, REPLY, user("b")], [TOOL]),
    ([user("a"), REPLY], None),
]
OUTSIDE = os.environ.get("TALUS_TEST_TEMPLATES")


def is_repaired(ours, theirs, messages):
    """Whether talus has kept a part of a past reply that transformers loses or fails on."""
    if ours is None or not any("reasoning_content" in message for message in messages):
        return False
    kept = ("weather", "Both.", CALLS["reasoning_content"], REPLY["reasoning_content"], '"z"')
    return theirs is None or any(ours.count(text) > theirs.count(text) for text in kept)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(Path(OUTSIDE).glob("*.jinja")) if OUTSIDE else [], ids=lambda path: path.stem)
def test_outside_template_matches_transformers(ask, path):
    """Runs on the folder of publishers' templates that TALUS_TEST_TEMPLATES names."""
    from transformers.utils.chat_template_utils import render_jinja_template

    source, rendered = path.read_text(encoding="utf-8"), 0
    for messages, tools in CHATS:
        declared = {}
        if tools and "tools_ts_str" in source:  # the model's own code makes it, not transformers
            declared["tools_ts_str"] = ask(flag="{{ tools_ts_str }}", messages=messages, tools=tools)["text"]
        messages = [
            m | dict.fromkeys(["reasoning", "thinking"], m["reasoning_content"]) if "reasoning_content" in m else m
            for m in messages
        ]
        for thinking, prompt in [
            ({}, True),
            ({}, False),
            *[({"enable_thinking": on, "thinking": on}, True) for on in (True, False)],
        ]:
            variables = {"bos_token": "<s>", "eos_token": "</s>", **thinking}
            try:
                texts, _ = render_jinja_template(
                    [messages], tools, chat_template=source, add_generation_prompt=prompt, **variables, **declared
                )
            except (jinja2.TemplateError, TypeError):
                texts = [None]
            answer = ask(flag=path, messages=messages, tools=tools, variables=variables, add_generation_prompt=prompt)
            if is_repaired(answer.get("text"), texts[0], messages):
                continue
            assert answer.get("text") == texts[0], answer.get("error")
            rendered += "text" in answer
    if rendered == 0:
        pytest.skip("transformers cannot render these chats with it either")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(Path(OUTSIDE).glob("*.jinja")) if OUTSIDE else [], ids=lambda path: path.stem)
def test_outside_template_writes_calls_that_are_read_back(ask, path):
    """What the template adds for a past call is what the model writes, so the default parser must recover the call."""
    arguments = {"z": ARGUMENTS["z"], "a": 3, "more": {"x": [1.5, 2]}}
    fields = {"flag": path, "tools": [TOOL], "variables": {"bos_token": "", "eos_token": ""}}
    before = ask(**fields, messages=[user("a")], add_generation_prompt=False)
    source = path.read_text(encoding="utf-8")
    call_id = {"id": "functions.weather:0"} if "<|tool_call_begin|>" in source else {}  # Kimi prints it as the name
    past = {"role": "assistant", "tool_calls": [call(arguments) | call_id]}
    after = ask(**fields, messages=[user("a"), past], add_generation_prompt=False)
    if "error" in before | after or "tool_calls" not in source:
        pytest.skip("it does not take this chat")
    text = after["text"][len(os.path.commonprefix([before["text"], after["text"]])) :]
    text = text.split("<|end_header_id|>")[-1]  # Llama's call must open the reply
    parsed = ask(reply=text, source=source, prompt="<|start|>assistant", tools=[TOOL])
    if not parsed["has_format"]:
        pytest.skip("its format of calls is not known")
    assert [(name, json.loads(written)) for name, written in parsed["calls"]] == [("weather", arguments)], text
