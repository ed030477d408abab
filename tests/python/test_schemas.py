"""Grammars are right both ways: a finished reply validates, and a valid answer can be written.

The references are the jsonschema package, pydantic and Python's re. TALUS_SCHEMA_ROUNDS multiplies the random cases.
"""

import datetime
import decimal
import enum
import ipaddress
import json
import math
import os
import random
import re
import uuid
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest
from grammars import Driver, RefusedError, orderings
from jsonschema import Draft202012Validator
from pydantic import Field

ROUNDS = int(os.environ.get("TALUS_SCHEMA_ROUNDS", 1))


@pytest.fixture(scope="module")
def driver():
    with Driver() as running:
        yield running


SCALARS = [None, True, False, -3, 0, 1, 2, 6, 10, -0.5, 1.5, 2.25, 5e-07, "", "a", "b", "ab", "ba", "abc", 'é"\n']
CONTAINERS = [[], [1], ["a"], [1, 2], [1, "a"], ["a", None, 2], [[1]], [{"a": 1}], {}, {"a": 1}, {"a": "a"}, {"b": 2}]
CONTAINERS += [
    {"c": None},
    {"ab": 6},
    {"a": 1, "b": "ab"},
    {"a": [], "c": 1.5},
    {"a": {"b": 1}},
    {"a": 0, "b": 1, "c": 2},
]
VALUES = SCALARS + CONTAINERS
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth):
    """Containers state their type and whether they are open, since talus reads silence on those as a no."""

    def inner():
        return random_schema(rng, depth - 1) if rng.random() < 0.9 else rng.random() < 0.7

    def some(keywords):
        return {name: make() for name, make in keywords.items() if rng.random() < 0.3}

    def names():
        return rng.sample("abc", rng.randint(1, 2))

    def count():
        return rng.randrange(4)

    def bound():
        return rng.choice([-3, -0.5, 0, 1e-07, 1, 1.5, 2, 10])

    def array():
        keywords = {"items": inner, "prefixItems": lambda: [inner(), inner()], "minItems": count, "maxItems": count}
        return {"type": "array"} | some(keywords | {"contains": inner, "maxContains": count, "unevaluatedItems": inner})

    def members():
        keywords = {"properties": lambda: {name: inner() for name in names()}, "required": names}
        keywords |= {"patternProperties": lambda: {rng.choice(["^a", "b$"]): inner()}, "maxProperties": count}
        return {"type": "object", "additionalProperties": rng.choice([True, True, False, inner()])} | some(keywords)

    leaves = [
        lambda: {"type": rng.sample(TYPES, rng.randint(1, 3))},
        lambda: {"enum": rng.sample(VALUES, 6)},
        lambda: {"const": rng.choice(VALUES)},
        lambda: {rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): bound()},
        lambda: {"multipleOf": rng.choice([2, 3, 0.5, 0.25])},
        lambda: {rng.choice(["minLength", "maxLength", "minProperties"]): count()},
        lambda: {"pattern": rng.choice(["a", "^a", "b$", "^(a+c)?b$", "^[^b]*$", "^(?!ab)"])},
        lambda: {"dependentRequired": {"a": names()}},
    ]
    branches = [
        array,
        members,
        members,
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): [inner() for _ in range(rng.randint(1, 3))]},
        lambda: {"not": inner()},
        lambda: {"if": inner(), "then": inner()} | some({"else": inner}),
        lambda: {"dependentSchemas": {"b": inner()}},
        lambda: {"propertyNames": inner()},
    ]
    schema = rng.choice(branches if depth > 0 else leaves)()
    return rng.choice(leaves + (branches if depth > 0 else []))() | schema if rng.random() < 0.4 else schema


@pytest.mark.parametrize("seed", range(3 * ROUNDS))
def test_random_schemas(driver, seed):
    rng = random.Random(seed)
    texts = [text for value in VALUES for text in orderings(value)]
    seen = Counter()
    for _ in range(60):
        schema = random_schema(rng, rng.randint(0, 2))
        is_valid = Draft202012Validator(schema).is_valid
        valid = [value for value in VALUES if is_valid(value)]
        try:
            written, replies = driver.run(schema, texts, samples=8)
            assert not [text for text in [*written, *replies] if not is_valid(json.loads(text))], schema
            seen.update(enforced=1, replies=len(replies))
        except RefusedError:
            if not valid:
                continue
            written, _ = driver.run(schema, texts, strict=False)
        assert not [value for value in valid if written.isdisjoint(orderings(value))], schema
    assert seen["enforced"] > 35 and seen["replies"] > 250


def random_regex(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "a", "b", " ", ".", "[^a]", "[a-b]", r"\w", r"\s", r"\S"])
    left, right = random_regex(rng, depth - 1), random_regex(rng, rng.randrange(depth))
    count = rng.choice(["?", "*", "+", "{2}", "{0,2}", "{2,}", "+?"])
    repeats = [f"({left}){count}", f"({left}){count}{right}", f"({left}{right}){count}"]
    assertions = [f"^{left}", f"{left}$", rf"{left}\b", f"(?={right}){left}", f"(?!{right}){left}"]
    return rng.choice([left + right, left + right, f"({left}|{right})", *repeats, rng.choice(assertions)])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_regexes(driver, seed):
    """A pattern is a search, and a regex is a whole match."""
    rng = random.Random(seed)
    words = ["".join(letters) for length in range(5) for letters in product("ab ", repeat=length)]
    for _ in range(60):
        regex = random_regex(rng, 3)
        if found := {json.dumps(word) for word in words if re.search(regex, word)}:
            written, replies = driver.run({"type": "string", "pattern": regex}, [*map(json.dumps, words)], samples=4)
            assert written == found, regex
            assert all(re.search(regex, json.loads(reply)) for reply in replies), regex
        if whole := {word for word in words if re.fullmatch(regex, word)}:
            assert driver.run(regex, words, kind="regex")[0] == whole, regex


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_bounds(driver, seed):
    rng = random.Random(seed)

    def number():
        fraction = round(rng.uniform(-10, 10), rng.randrange(5)) * 10.0 ** rng.choice([0, 0, 2, -2, -9, 20, 300])
        return rng.choice([fraction, fraction, rng.randint(-20, 1200), rng.choice([0, 2**53, 2**64 - 1, -(2**63)])])

    for _ in range(40):
        low, high = sorted([number(), number()])
        schema = {"type": rng.choice(["number", "number", "integer"])}
        schema |= {rng.choice(["minimum", "exclusiveMinimum", "x"]): low}
        schema |= {rng.choice(["maximum", "exclusiveMaximum", "y"]): high}
        near = [int(bound) + step for bound in (low, high) for step in (-1, 0, 1) if abs(bound) < 1e30]
        if schema["type"] == "number":
            near += [math.nextafter(bound, to) for bound in (low, high) for to in (-math.inf, bound, math.inf)]
            near += [5e-07, -1e16, *(number() for _ in range(10))]
        is_valid = Draft202012Validator(schema).is_valid
        if valid := {json.dumps(value) for value in near if is_valid(value)}:
            written, replies = driver.run(schema, [*map(json.dumps, near)], samples=20)
            assert written == valid, schema
            assert all(is_valid(json.loads(reply)) for reply in replies), (schema, replies)


class Mood(enum.Enum):
    CALM = "calm"
    CROSS = 'très "fâché"'


class Tabby(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Hound(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    mood: Mood | None = None


class Tree(pydantic.BaseModel):
    label: str = Field(min_length=1, max_length=8)
    children: list["Tree"] = []


class Open(pydantic.BaseModel, extra="allow"):
    id: int


# Each type with answers that pydantic accepts.
STOCK_TYPES = {
    "str": (str, ["", 'a "b"\\\n\t\x01 歪 😀']),
    "bounded str": (Annotated[str, Field(min_length=2, max_length=4)], ['"\n', "😀歪\\\x01"]),
    "url pattern": (Annotated[str, Field(pattern="^https://", max_length=40)], ["https://a.b/c?d"]),
    "suffix pattern": (Annotated[str, Field(pattern=r"\.py$")], ["src/a b.py"]),
    "float": (float, [0, -1.5, 5e-07, 1e300]),
    "probability": (Annotated[float, Field(gt=0, le=1)], [5e-07, 0.1, 1, 1.0]),
    "u64": (Annotated[int, Field(ge=0, le=2**64 - 1)], [0, 2**64 - 1]),
    "multiple": (Annotated[int, Field(multiple_of=15, gt=0)], [15, 1500]),
    "decimal": (decimal.Decimal, ["-12.50", 3.25]),
    "money": (Annotated[decimal.Decimal, Field(max_digits=6, decimal_places=2)], ["1234.56", "0.5"]),
    "bytes": (bytes, ["abc"]),
    "date": (datetime.date, ["2024-02-29"]),
    "datetime": (datetime.datetime, ["2031-12-31T23:59:59.25+05:30"]),
    "time": (datetime.time, ["07:30:00Z"]),
    "timedelta": (datetime.timedelta, ["P3DT1H0.5S", "PT0S"]),
    "uuid": (uuid.UUID, [str(uuid.UUID(int=3**80))]),
    "ipv4": (ipaddress.IPv4Address, ["192.0.2.255"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "2001:db8::1", "::ffff:192.0.2.1"]),
    "url": (pydantic.HttpUrl, ["https://example.org/a?b=%20#c"]),
    "path": (Path, ["/a/b"]),
    "enum": (Mood, ["calm", 'très "fâché"']),
    "literal": (Literal[1, "a", None, True], [1, "a", None, True]),
    "tuple": (tuple[int, str, bool], [[1, "a", False]]),
    "list": (Annotated[list[int | str], Field(min_length=2, max_length=300)], [[1, "a"], [7] * 300]),
    "dict": (dict[str, list[float]], [{}, {"a": [1.5], "": []}]),
    "dict by enum": (dict[Mood, int], [{"calm": 1}]),
    "dict by pattern": (dict[Annotated[str, Field(pattern="^x")], int], [{"xy": 1}]),
    "any": (Any, [None, {"a": [1, {"b": -2e-09}]}]),
    "union": (Annotated[Tabby | Hound, Field(discriminator="kind")], [{"kind": "cat", "lives": 9}, {"kind": "dog"}]),
    "tree": (Tree, [{"label": "a", "children": [{"label": "b", "children": [{"label": "c"}]}]}]),
    "open": (Open, [{"id": 1, "idea": [2], "i": None}]),
    "set": (set[str], [["a", "b"]]),
    "cents": (Annotated[float, Field(multiple_of=0.01)], [0.07, 19.99, 3]),
}
UNENFORCED = {"set": "uniqueItems", "cents": "multipleOf"}
# Pydantic asks more of these than their schemas say.
BEYOND_THE_SCHEMA = {"decimal", "money", "timedelta", "url", "dict by pattern", *UNENFORCED}


@pytest.mark.parametrize("name", STOCK_TYPES)
def test_pydantic_types(driver, name):
    annotation, answers = STOCK_TYPES[name]
    model = pydantic.create_model("Reply", value=(annotation, ...), note=(str | None, None))
    schema = model.model_json_schema()
    styles = [{}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}]
    texts = {json.dumps({"value": answer}, ensure_ascii=False, **style) for answer in answers for style in styles}
    assert all(map(model.model_validate_json, texts))
    written, replies = driver.run(schema, sorted(texts), samples=24, strict=name not in UNENFORCED)
    assert written == texts
    assert len(replies) > 12
    if name in UNENFORCED:
        with pytest.raises(RefusedError, match=UNENFORCED[name]):
            driver.run(schema)
        return
    for reply in replies:
        Draft202012Validator(schema).validate(json.loads(reply))
        assert name in BEYOND_THE_SCHEMA or model.model_validate_json(reply)


def test_branches_that_overlap_in_too_many_ways_are_read_as_any_of(driver):
    branches = [{"properties": {f"a{i}": {"type": "integer"}, f"b{i}": {"type": "string"}}} for i in range(12)]
    schema = {"type": "object", "oneOf": branches}
    assert driver.run(schema, ['{"a3": 1}', "[]"], strict=False)[0] == {'{"a3": 1}'}
    with pytest.raises(RefusedError, match="'oneOf'"):
        driver.run(schema)


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (INTEGER | {"nullable": True}, ["null", "1"], ['"a"']),
        ({"type": "object", "properties": {}}, ["{}", '{"a": 1}'], ["[]"]),
        (
            DRAFT_7 | {"items": [INTEGER, {"const": "a"}], "additionalItems": False},
            ['[1, "a"]'],
            ['[1, "a", 2]', '["a"]'],
        ),
        (INTEGER | {"minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),  # draft 4
        ({"pattern": r"^\p{Lu}\p{L}*$"}, ['"Été"', r'"\u00c9t"', '"Ж歪"'], ['"été"', '"A1"']),
        ({"pattern": "^[^]]+$"}, ['"abc"'], ['"a]"']),
        ({"pattern": "^[^][a-z]$"}, ['"]a"'], ['"a"']),  # JavaScript's class of all characters
        ({"pattern": r"\bcat\b"}, ['"a cat."'], ['"cats"']),
        ({"pattern": r'^"\\\n$'}, [r'"\"\\\n"', r'"\u0022\u005C\u000a"'], ['""\\\n"']),
        ({"format": "date", "pattern": "^2030"}, ['"2030-01-31"'], ['"2031-01-31"', '"2030-02-30"']),
        ({"maxLength": 1}, [r'"\ud83d\ude00"', r'"\n"'], [r'"\n\n"', r'"\ud83d"', '"\n"']),
        ({"properties": {"a": INTEGER}, "additionalProperties": True}, ['{"b": ""}'], [r'{"a": 1, "\u0061": ""}']),
        ({"$defs": {"a/b": INTEGER}, "$ref": "#/$defs/a~1b", "minimum": 1}, ["1"], ["0", '""']),
        ({"$defs": {"n": INTEGER | {"$anchor": "n"}}, "items": {"$ref": "#n"}}, ["[1]"], ["[[]]"]),
        (
            {"allOf": [{"properties": {"a": INTEGER}}], "unevaluatedProperties": {"const": 2}},
            ['{"b": 2}'],
            ['{"b": 1}'],
        ),
        (
            {"$id": "http://a.example/b", "$defs": {"n": INTEGER | {"$id": "http://a.example/c"}}, "$ref": "c"},
            ["1"],
            ['""'],
        ),
        ({"if": {"prefixItems": [INTEGER]}, "unevaluatedItems": False}, ["[1]", "[]"], ['["a"]', "[1, 2]"]),
        ({"type": "array"}, ["[\r\n" + " " * 32 + "1 , 2\n]"], ["[\n\n1]", "[" + " " * 40 + "]"]),
    ],
)
def test_drafts_dialects_and_spellings(driver, schema, valid, invalid):
    assert driver.run(schema, valid + invalid)[0] == set(valid)
