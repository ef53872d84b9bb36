"""Patterns from JSON schemas, against a validator."""

import datetime
import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm.automata.patterns import Pattern


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog, small"]
    born: datetime.date | None = None


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=5)
    age: int = pydantic.Field(ge=0, lt=120)
    pets: list[Pet] = pydantic.Field(max_length=2)
    place: tuple[float, bool]
    scores: dict[str, int]


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Others(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(Cat(), discriminator="kind")
    home: pydantic.HttpUrl | None = None
    key: pydantic.UUID4 | None = None
    share: float = pydantic.Field(1.0, ge=0, le=1)


class Tree(pydantic.BaseModel):
    children: list["Tree"]


SCHEMAS = [
    Person.model_json_schema(),
    {"type": "object", "properties": {'a"\\:': {"type": "null"}, "é": {"const": {"x": [1, 2]}}}},
    {"type": ["string", "integer"], "maxLength": 2, "exclusiveMinimum": -12.5, "maximum": 3},
    {"type": "number", "exclusiveMinimum": -1, "exclusiveMaximum": 0.25},
    Others.model_json_schema(),
    {"type": "integer", "minimum": 18},
    {"type": "number", "maximum": -3, "format": "double"},
    {"type": "string", "enum": ["a", 1, None]},
    {"type": "string", "maxLength": 2.0},
    {"type": "string", "pattern": "[a-z]{2,4}", "maxLength": 4},
    {"type": "string", "pattern": r"^a|\d{2}$"},
    {"type": "array", "items": {"enum": [1, None, "é\n"]}, "minItems": 1},
    *({"type": "string", "format": x} for x in ("date", "date-time", "email", "uri", "uuid")),
]


@pytest.mark.parametrize("schema", SCHEMAS)
@settings(max_examples=30)
@given(st.data())
def test_every_match_is_valid(schema, data):
    pattern = fstlm.json_pattern(schema)
    text = data.draw(st.from_regex(pattern, fullmatch=True))
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
    assert Pattern(pattern, "anything", "byte").selection_in(text.encode()).length == len(
        text.encode()
    )


def test_a_pydantic_model_is_spaced_as_by_json_dumps():
    pets = [Pet(kind="dog, small", born=datetime.date(2024, 2, 29)), Pet(kind="cat")]
    person = Person(name="Zoë", age=119, pets=pets, place=(-1.5, True), scores={"a": 1, "b": 2})
    text = json.dumps(person.model_dump(mode="json"), ensure_ascii=False)
    assert re.fullmatch(fstlm.json_pattern(Person), text)
    assert not re.fullmatch(fstlm.json_pattern(Person), text.replace("2024", "2023"))


def test_so_is_one_whose_fields_all_have_defaults():
    assert re.fullmatch(fstlm.json_pattern(Others), json.dumps(Others().model_dump(mode="json")))


@given(st.integers(-130, 130), st.integers(0, 130))
def test_integers_in_a_range(low, width):
    regex = re.compile(
        fstlm.json_pattern({"type": "integer", "minimum": low, "maximum": low + width})
    )
    assert [n for n in range(-300, 300) if regex.fullmatch(str(n))] == [
        *range(low, low + width + 1)
    ]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (Tree, r"is recursive, through \$ref #/\$defs/Tree, which no regular language"),
        ({"type": "array", "items": {"$ref": "#"}}, "recursive"),
        (
            {"type": "array", "items": {"type": "null"}, "uniqueItems": True},
            "uniqueItems, which no",
        ),
        ({"type": "object"}, "#/additionalProperties allows any value"),
        ({"type": "array"}, "#/items allows any value"),
        (
            {"properties": {"n": {"type": "integer", "multipleOf": 3}}},
            "properties/n has multipleOf",
        ),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf.*use anyOf"),
        ({"not": {"type": "null"}, "type": "string"}, "has not"),
        ({"type": "string", "pattern": ".+"}, "quotation mark"),
        ({"type": "string", "pattern": r"(a)\1"}, "backreference"),
        ({"type": "string", "pattern": "a+", "maxLength": 2}, "put the lengths in a pattern"),
        ({"type": "string", "format": "ipv6"}, "format 'ipv6'"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no integer"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no integer"),
        ({"properties": {}, "required": ["a"]}, "requires 'a'"),
        ({"$ref": "other.json"}, "has no 'other.json'"),
        ({"anyOf": []}, "allows no value"),
        ({"type": []}, "allows no value"),
        ({"type": "string", "pattern": "a)|(b"}, "no regular expression"),
        ({"properties": {"a": False}}, "properties/a is False"),
        ({"type": "text"}, "needs a type"),
        ({"properties": 3}, "not valid"),
        ('{"type": "null"}', "json.loads"),
    ],
)
def test_refusals(schema, message):
    with pytest.raises(fstlm.Error, match=message):
        fstlm.json_pattern(schema)
