"""The JSON texts that fit a schema, as a regular expression.

outlines-core writes the expression. It ignores the keywords that it does not know and truncates
recursion, so the schema is checked and rewritten first.
"""

import json
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from importlib.util import find_spec
from typing import Any

from fstlm.errors import Error, summary
from fstlm.queries.numbers import plain_numbers

_SPACE = "(?#space)"  # where outlines-core allows whitespace
_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$id", "$comment", "$defs", "definitions", "discriminator"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_LENGTHS = {"minLength", "maxLength", "minItems", "maxItems"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"minLength", "maxLength", "pattern", "format"},
    "integer": {*_BOUNDS, "format"},
    "number": {*_BOUNDS, "format"},
    "boolean": set(),
    "null": set(),
}
_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"  # noqa: E501
_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)"
_DATE = rf"(?:(?:[1-9]\d{{3}}|0[1-9]\d\d)-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_HOST = r"(?:[a-z0-9]{1,20}(?:-[a-z0-9]{1,20})?\.){1,3}[a-z]{2,10}"
# The formats of outlines-core allow 30 February, and quotation marks that would end the string.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "email": rf"[\w+-]{{1,20}}(?:\.[\w+-]{{1,20}}){{0,2}}@{_HOST}",
    "uri": rf"https?://{_HOST}(?:/[\w./~?&=+-]{{0,200}})?",
    "uuid4": r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
    "uuid": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
}
_UNESCAPED = [*map(chr, range(0x20)), '"', "\\"]


def json_pattern(schema: Any) -> str:
    """Returns a regular expression for the JSON that fits a schema, to use as any `pattern`.

    Every match is valid under the schema. It is spaced as by `json.dumps`. An object with
    `properties` has its keys in the schema's order, and no other keys. Give each free string a
    `maxLength`, or a sample may go on for a long time. This function needs outlines-core, from the
    extra `json`.

    These keywords are supported:

    - `type`, `properties`, `required`, `items`, `prefixItems`, the lengths, `enum`, `const`,
      `anyOf`, `oneOf` with a `discriminator`, and `$ref` within the schema.
    - `additionalProperties`, as the type of the values of an object that has no `properties`.
    - `minimum`, `maximum` and their exclusive forms. A bounded number has no exponent.
    - `pattern`. It must match the whole string, and allow no quotation mark, backslash or control
      character. It must itself keep to any `minLength` and `maxLength`.
    - `format`: `date`, `time`, `date-time`, `uuid`, `uuid4`, and the plain forms of `email` and
      `uri`.

    Args:
        schema: A JSON Schema as a dict, or a Pydantic model.

    Raises:
        Error: The schema has recursion, a value of any type, or `uniqueItems`, which no regular
            language can express. Or it has another keyword that constrains, such as `multipleOf` or
            `not`. The message names the keyword and its place.
    """
    if find_spec("outlines_core") is None:
        raise Error("a JSON schema needs outlines-core; install it with: pip install outlines-core")
    from outlines_core.json_schema import build_regex_from_schema

    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise Error(f"schema={schema!r:.60} must be a dict or a Pydantic model; try json.loads")
    rewriting = _Rewriting(schema)
    try:
        regex: str = build_regex_from_schema(json.dumps(rewriting.of(schema, "#", ())), _SPACE)
        # It puts an object's commas after whitespace, and an array's before.
        for mark in (f"{_SPACE}:{_SPACE}", f"{_SPACE},{_SPACE}", f"{_SPACE},", f",{_SPACE}"):
            regex = regex.replace(mark, mark.replace(_SPACE, "") + " ")
        regex = regex.replace(_SPACE, "")
        for name, own in rewriting.own.items():
            regex = regex.replace(f'"{name}"', own)
        re.compile(regex := "(?a)" + regex)
    except Error:
        raise
    except (
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        re.error,
    ) as error:
        raise Error(f"the schema is not valid ({summary(error)}); correct it") from None
    return regex


class _Rewriting:
    """Checks a schema, and rewrites it into the few forms that outlines-core gets right.

    Attributes:
        own: Our own regular expressions, by the placeholder constant that stands for each.
    """

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root, self.own = root, dict[str, str]()

    def of(self, schema: Any, at: str, inside: tuple[str, ...]) -> dict[str, Any]:
        """Rewrites the part of the schema at the path `at`, reached by the references `inside`."""
        if not (schema is True or isinstance(schema, Mapping)):
            raise Error(
                f"the schema at {at} is {schema!r:.40}, which is not supported; give a type"
            )
        given = {} if schema is True else {x: y for x, y in schema.items() if x not in _ANNOTATIONS}
        if not given:
            raise _not_regular(at, "allows any value, nested to any depth", "give it a type")
        if key := next((x for x in ("$ref", "allOf", "anyOf", "oneOf") if x in given), None):
            _require_only(given, {key}, at, f" beside {key}")
            return self._combined(key, schema, at, inside)
        if "enum" in given or "const" in given:
            _require_only(given, {"enum" if "enum" in given else "const", "type"}, at)
            values = given["enum"] if "enum" in given else [given["const"]]
            values = [x for x in _listed(values, at) if _has_type(x, given.get("type"))]
            _listed(values, at)
            texts = (re.escape(json.dumps(x, ensure_ascii=False)) for x in values)
            return self._constant("|".join(texts))
        kinds = given.pop("type", "object" if "properties" in given else None)
        kinds = _listed(kinds, at) if isinstance(kinds, list) else [kinds]
        if not all(kind in _KEYWORDS for kind in kinds):
            raise Error(f"the schema at {at} needs a type, one of {', '.join(_KEYWORDS)}")
        _require_only(given, set().union(*(_KEYWORDS[kind] for kind in kinds)), at)
        for key in given.keys() & _LENGTHS:
            if given[key] != int(given[key]) or given[key] < 0:
                raise ValueError(f"{key} at {at} is no whole number")
            given[key] = int(given[key])
        own = ((kind, {x: given[x] for x in given if x in _KEYWORDS[kind]}) for kind in kinds)
        return {"anyOf": [{"type": x} | self._typed(x, y, at, inside) for x, y in own]}

    def _combined(self, key: str, schema: Any, at: str, inside: tuple[str, ...]) -> dict[str, Any]:
        value = schema[key]
        if key == "$ref":
            if value in inside or value == "#":
                raise _not_regular(
                    at, f"is recursive, through $ref {value}", "write out each level"
                )
            return self.of(self._target(value), value, (*inside, value))
        if len(value) > 1 and (
            key == "allOf" or (key == "oneOf" and "discriminator" not in schema)
        ):
            way_out = "merge its parts" if key == "allOf" else "use anyOf"
            raise Error(f"the schema at {at} has {key}, which is not supported; {way_out}")
        parts = [self.of(x, f"{at}/{key}/{k}", inside) for k, x in enumerate(_listed(value, at))]
        if "discriminator" in schema:  # without it, a value could fit several parts
            _require(schema["discriminator"]["propertyName"], parts)
        return {"anyOf": parts}

    def _target(self, reference: str) -> Any:
        found: Any = {"#": self._root}
        for name in reference.split("/"):
            parts = found if isinstance(found, Mapping) else {}
            found = parts.get(name.replace("~1", "/").replace("~0", "~"))
            if found is None:
                raise Error(f"the schema has no {reference!r:.80}; put what it refers to in $defs")
        return found

    def _typed(
        self, kind: str, given: dict[str, Any], at: str, inside: tuple[str, ...]
    ) -> dict[str, Any]:
        def part(key: str) -> dict[str, Any]:
            return self.of(given.get(key, True), f"{at}/{key}", inside)

        if kind == "object" and "properties" not in given and given.get("additionalProperties", 1):
            _require_only(given, {"additionalProperties"}, at, " without properties")
            return {"additionalProperties": part("additionalProperties")}
        if kind == "object":
            properties, required = given.get("properties", {}), given.get("required", [])
            if missing := [name for name in required if name not in properties]:
                raise Error(f"the schema at {at} requires {missing[0]!r}; add it to its properties")
            parts = {x: self.of(y, f"{at}/properties/{x}", inside) for x, y in properties.items()}
            return {
                "properties": {_escaped(name): own for name, own in parts.items()},
                "required": list(map(_escaped, required)),
            }
        if kind == "array" and "prefixItems" in given:
            items = given["prefixItems"]
            if not given.get("minItems", 0) <= len(items) <= given.get("maxItems", math.inf):
                raise Error(f"the schema at {at} needs one of prefixItems for each item")
            own = [self.of(x, f"{at}/prefixItems/{k}", inside) for k, x in enumerate(items)]
            return {"prefixItems": own}
        if kind == "array":
            return given | {"items": part("items")}
        if kind != "string":
            given.pop("format", None)  # such as int32, which validators ignore
        if given.keys() & {"pattern", "format"}:
            return self._constant(f'"(?:{_string_pattern(given, at)})"')
        return self._constant(_numbers(given, kind, at)) if given.keys() & _BOUNDS else given

    def _constant(self, regex: str) -> dict[str, Any]:
        name = f"fstlm{id(self)}x{len(self.own)}"
        self.own[name] = f"(?:{regex})"
        return {"const": name, "type": "string"}


def _string_pattern(given: dict[str, Any], at: str) -> str:
    from fstlm.automata.regex import Regex

    key = "pattern" if "pattern" in given else "format"
    _require_only(given, {key, *_LENGTHS}, at, f" beside {key}")
    if key == "format" and given[key] not in _FORMATS:
        raise Error(
            f"the schema at {at} has the format {given[key]!r:.60}, which is not supported; give a "
            f"pattern, or one of {', '.join(_FORMATS)}"
        )
    pattern: str = given.get("pattern") or _FORMATS.get(given[key], "")
    pattern = re.sub(r"(?<!\\)\$\Z", "", pattern.removeprefix("^"))
    regex = Regex(f"(?a)(?:){pattern}")  # so that a second ^ is an inner one
    least, most = regex.lengths
    if least < given.get("minLength", 0) or most > given.get("maxLength", math.inf):
        raise Error(
            f"the {key} at {at} allows strings beyond its minLength or maxLength; put the lengths "
            "in a pattern, as in [a-z]{1,10}"
        )
    if regex.has_anchors or any(map(regex.may_read, _UNESCAPED)):
        raise Error(
            f"the pattern at {at} has ^ or $ inside it, or allows a quotation mark, a backslash or "
            "a control character, which would break the JSON; use classes such as [\\w ]"
        )
    return pattern


def _numbers(given: dict[str, Any], kind: str, at: str) -> str:
    step = Fraction(1, 1 if kind == "integer" else 10**6)  # inward from an exclusive bound
    exact = {key: Fraction(str(value)) for key, value in given.items()}
    lows, highs = [exact.get("minimum", -math.inf)], [exact.get("maximum", math.inf)]
    if "exclusiveMinimum" in exact:
        lows.append((math.floor(exact["exclusiveMinimum"] / step) + 1) * step)
    if "exclusiveMaximum" in exact:
        highs.append((math.ceil(exact["exclusiveMaximum"] / step) - 1) * step)
    low, high = max(lows), min(highs)
    if low > high or (kind == "integer" and low > -math.inf and math.ceil(low) > high):
        raise Error(f"no {kind} is within the bounds at {at}; correct them")
    return plain_numbers(low, high, point=kind == "number")


def _listed(values: Any, at: str) -> list[Any]:
    if not values or not isinstance(values, list):
        raise Error(f"the schema at {at} allows no value; list at least one")
    return values


def _has_type(value: object, kinds: Any) -> bool:
    own = "null" if value is None else _TYPES.get(type(value), "object")
    return kinds is None or own in kinds or (own == "integer" and "number" in kinds)


def _require(name: str, parts: list[dict[str, Any]]) -> None:
    for part in parts:
        _require(name, part.get("anyOf", []))
        if _escaped(name) in part.get("properties", {}):
            part["required"] = list(dict.fromkeys([*part["required"], _escaped(name)]))


def _escaped(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)[1:-1]


def _require_only(given: Mapping[str, Any], known: set[str], at: str, where: str = "") -> None:
    for key in given.keys() - known:
        if key == "uniqueItems" and given[key]:
            raise _not_regular(at, "has uniqueItems", "remove that, and check the results")
        if key != "uniqueItems" and not key.startswith("x-"):
            raise Error(
                f"the schema at {at} has {key}{where}, which is not supported; remove it, and "
                "check the results against it"
            )


def _not_regular(at: str, what: str, way_out: str) -> Error:
    return Error(f"the schema at {at} {what}, which no regular language can express; {way_out}")
