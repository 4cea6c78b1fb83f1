"""Model-written schemas of every kind that is enforced, and schemas that must be refused."""


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def closed(**properties):
    return record(**properties) | {"additionalProperties": False}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


WORD = {"type": "string", "minLength": 1, "maxLength": 6}
SMALL = {"type": "integer", "minimum": -20, "maximum": 300}
FLAG = {"type": "boolean"}
FORMATS = ("date", "time", "date-time", "duration", "uuid", "ipv4", "ipv6", "email", "hostname", "uri")
PETS = {
    "cat": {"type": "object", "properties": {"kind": {"const": "cat"}, "lives": SMALL}},
    "dog": {"type": "object", "properties": {"kind": {"const": "dog"}, "good": FLAG}},
}

SCHEMAS = {
    "flat": record(name=WORD, age=SMALL, active=FLAG) | {"additionalProperties": False},
    "optional": {"type": "object", "properties": {"a": SMALL, "b": FLAG, "c": WORD}, "required": ["b"]},
    "nested": record(user=record(address=record(city=WORD, zip={"pattern": "^[0-9]{5}$"}))),
    "free strings": record(title={"type": "string"}, description={"type": "string", "default": 1}),
    "mixed enum": {"enum": ["rouge é 😀", 'say "hi"\n', "a/b", 3, 2.5, None, True, {"a": [1]}]},
    "typed enum": {"type": ["string", "null"], "enum": ["x", 1, None, False]},
    "odd names": record(**{'q"uote': {"const": [1, "\\"]}, "名前": {"type": "null"}, "": FLAG, "type": FLAG}),
    "list": {"type": "array", "items": record(id=SMALL, tag=WORD), "minItems": 2, "maxItems": 3},
    "matrix": {"items": {"items": SMALL, "minItems": 2, "maxItems": 2}, "minItems": 1, "maxItems": 2},
    "tuple": {"type": "array", "prefixItems": [WORD, FLAG, SMALL], "minItems": 3, "items": False},
    "integers": record(
        a={"type": "integer", "exclusiveMinimum": 2.5, "exclusiveMaximum": 9},
        b={"type": "integer", "minimum": 10, "maximum": 500, "multipleOf": 7},
        c={"type": "integer", "maximum": -1000},
        d={"type": "integer", "multipleOf": 3},
    ),
    "numbers": record(
        p={"type": "number", "minimum": 0, "maximum": 1},
        t={"type": "number", "exclusiveMinimum": -3.25, "exclusiveMaximum": -3.2},
        x={"type": "number"},
    ),
    "patterns": record(
        sku={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}(\.v\d)?$"},
        either={"type": "string", "pattern": "^yes$|^no$"},
        any={"type": "string", "pattern": r"^é.{3}[^a]\S$"},
    ),
    "formats": record(**{name: {"type": "string", "format": name} for name in FORMATS}),
    "nullable": record(a={"anyOf": [WORD, {"type": "null"}]}, b={"type": ["integer", "null"], "minimum": 5}),
    "tagged union": {
        "type": "array",
        "items": {"oneOf": [ref("cat"), ref("dog")]},
        "maxItems": 3,
        "$defs": PETS,
    },
    "either key": {
        "properties": {"a": FLAG, "b": SMALL},
        "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    "allOf": {"allOf": [ref("base"), record(n={"minimum": 290}, m=FLAG)], "$defs": {"base": record(n=SMALL)}},
    "tree": record(v=FLAG, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "map": {"type": "object", "additionalProperties": SMALL, "propertyNames": WORD, "maxProperties": 2},
    "keyed map": {"patternProperties": {"^k[0-9]$": FLAG}, "additionalProperties": False, "minProperties": 1},
    "unlisted key": {"type": "object", "required": ["x"], "additionalProperties": FLAG, "maxProperties": 2},
    "anything": {"type": "array", "minItems": 1, "maxItems": 2},
    "long bounds": record(text={"type": "string", "minLength": 30, "maxLength": 50_000}),
}


def multiplying(levels):
    """Each level merges the next one in nine times."""
    parts = {f"n{i}": {"allOf": [ref(f"n{i + 1}")] * 9} for i in range(levels)}
    return ref("n0") | {"$defs": parts | {f"n{levels}": FLAG}}


# Each with a part of its error message.
REFUSED = [
    (record(code={"type": "string", "pattern": "(a"}), "#/properties/code: the pattern"),
    ({"$dynamicRef": "#a"}, "$dynamicRef"),
    ({"type": "number", "multipleOf": 0}, "multipleOf"),
    ({"type": "array", "minItems": 2_000_000_000}, "over the limit"),
    ({"enum": ["abc"], "maxLength": 2}, "other keywords"),
    ({"type": "text"}, "no type"),
    ({"properties": []}, "must be an object"),
    ({"$ref": "other.json"}, "$ref"),
    (ref("missing"), "does not exist"),
    ({"$ref": "#"}, "back to themselves"),
    (record(again={"$ref": "#"}), "no end"),
    (multiplying(7), "too large"),
    ({"enum": [f"value {i}" for i in range(9000)]}, "--max-schema-bytes"),
]

# Every way of cutting the text in two is a parse, so each mask costs more than the last.
AMBIGUOUS = 'root ::= part "\\u0001"\npart ::= [^\\u0001]' + "".join(
    " |" + " part" * count for count in range(2, 24)
)
