"""Builds the JSON Schema of rule files for editors, from the registry of kinds."""

import re
from typing import Any

from pydantic import AliasChoices, BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from dq_assets.checks import writable_kinds
from dq_assets.model.kind import Check
from dq_assets.model.severity import Severity
from dq_assets.model.values import as_list, lower_case
from dq_assets.rules.files.options import PATTERN_OPTIONS, ROW_OPTIONS, RuleOptions, TableOptions
from dq_assets.rules.files.table_file import Head
from dq_assets.rules.templates.template import TemplateKeys
from dq_assets.rules.templates.using import USE_OPTIONS, Use

Json = dict[str, Any]
_SCALARS = ["string", "number", "boolean"]
_TEXT = {"type": "string"}


class _AsTyped(GenerateJsonSchema):
    """Describes what people may type, which validators widen: one item for a list, a name for a mapping, any case."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # To an editor, a column named 2024 is a number.
        return {**super().str_schema(schema), "type": _SCALARS}

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        if schema["cls"] is Severity:
            return _any_case([*(severity.value for severity in Severity), "critical", "medium"])
        return super().enum_schema(schema)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if schema.get("json_schema_input_schema"):
            return inner
        if function is lower_case:
            return _any_case(inner["enum"]) if "enum" in inner else inner
        if function is as_list:
            return {"anyOf": [inner, inner.get("items", {})]}
        if schema["schema"]["type"] in ("model-fields", "model"):
            return {**inner, "type": ["object", *_SCALARS]}
        # Its other spellings are known only to the validator, so all but a mapping's keys are left to dq lint.
        return {"anyOf": [inner, {"type": [*_SCALARS, "array", "null"]}]} if "$ref" in str(inner) else {}


def _any_case(words: list[str]) -> Json:
    spelled = "|".join(re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word) for word in words)
    return {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^({spelled})$"}]}


def _ref(*path: str) -> Json:
    return {"$ref": "/".join(["#/$defs", *path])}


def _only(properties: Json, *required: str) -> Json:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**closed, "required": list(required)} if required else closed


def _has(*keys: str) -> Json:
    return {"type": "object", "anyOf": [{"required": [key]} for key in keys]}


def spellings(model: type[BaseModel], name: str) -> list[str]:
    """Return the keys by which a field may be written, the usual one first."""
    alias = model.model_fields[name].validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
    return [choice for choice in choices if isinstance(choice, str)]


def summary(kind: type[Check]) -> str:
    return " ".join((kind.__doc__ or "").split())


def _keys(model: type[BaseModel], definition: str) -> Json:
    keys = [spellings(model, name) for name in model.model_fields]
    return {key: _ref(definition, "properties", names[0]) for names in keys for key in names}


def _options(kind: type[Check]) -> Json:
    shared = _keys(RuleOptions, "RuleOptions")
    fitting = {key: shared[key] for key in shared if kind.judges_rows or key not in ROW_OPTIONS}
    fitting = {key: fitting[key] for key in fitting if kind.takes_pattern or key not in PATTERN_OPTIONS}
    if kind.why_no_groups():
        del fitting["by"]
    return {**fitting, **_keys(kind, f"{kind.kind}_options")}


def _item(kind: type[Check]) -> Json:
    """Return the schema of `kind: shorthand` or `kind: {options}`, with any further options beside it."""
    options = _options(kind)
    short = [options[spellings(kind, kind.shorthand)[0]]] if kind.shorthand else []
    body = {"if": {"type": "object"}, "then": _only(options), "else": {"anyOf": [{"type": "null"}, *short]}}
    needs = []
    for name in (name for name, field in kind.model_fields.items() if field.is_required()):
        keys = spellings(kind, name)
        inside = [_has(*keys), *([{"type": [*_SCALARS, "array"]}] if name == kind.shorthand else [])]
        beside = [_has(*others)] if (others := [key for key in keys if key != kind.kind]) else []
        needs.append({"anyOf": [{"properties": {kind.kind: {"anyOf": inside}}}, *beside]})
    return {**_only({**options, kind.kind: body}), **({"allOf": needs} if needs else {})}


def _check() -> Json:
    kinds = writable_kinds()
    return {
        **_has(*kinds),
        "properties": {name: {"description": summary(kind)} for name, kind in kinds.items()},
        "allOf": [{"if": {"required": [name]}, "then": _ref(f"{name}_check")} for name in kinds],
    }


def _entry() -> Json:
    shared = _keys(RuleOptions, "RuleOptions")
    expectation = _only({"type": _TEXT, "expectation": _TEXT, "kwargs": {"type": ["object", "null"]}, **shared})
    by_type = [
        {"if": {"properties": {"type": {"const": name}}}, "then": _only({name: {}, **_options(kind), "type": {}})}
        for name, kind in writable_kinds().items()
    ]
    typed = {"properties": {"type": _any_case(list(writable_kinds()))}, "allOf": by_type}
    names_expectation = {"required": ["type"], "properties": {"type": {"pattern": "^[Ee]xpect"}}}
    check = {
        "type": "object",
        "if": {"anyOf": [_has("expectation"), names_expectation]},
        "then": expectation,
        "else": {"if": _has("type"), "then": typed, "else": _ref("check")},
    }
    return _only({"dataset": _TEXT, "check": check, **shared}, "dataset", "check")


def _allow_references(properties: Json) -> None:
    """Let `${name}` stand for the value of any of these keys."""
    for key, schema in properties.items():
        described = {"description": schema["description"]} if "description" in schema else {}
        properties[key] = {"if": {"type": "string", "pattern": r"\$\{\w+\}"}, "else": schema, **described}


def table_keys() -> type[BaseModel]:
    """Return a model with every key of a table file but `checks`."""
    return create_model("TableKeys", __base__=(TableOptions, Head))


def rule_file_schema() -> Json:
    kinds, table = writable_kinds(), table_keys()
    options = [create_model(f"{name}_options", __base__=kind) for name, kind in kinds.items()]
    models = [(model, "validation") for model in (table, RuleOptions, TemplateKeys, Use, *options)]
    definitions = models_json_schema(models, schema_generator=_AsTyped)[1]["$defs"]  # type: ignore[arg-type]
    shared = _keys(RuleOptions, "RuleOptions")
    use = _only({**_keys(Use, "Use"), **{key: shared[key] for key in USE_OPTIONS}})
    checks = {"type": ["array", "null"], "items": {"if": _has("use"), "then": use, "else": _ref("check")}}
    template = {**_keys(TemplateKeys, "TemplateKeys"), "checks": {"type": "array", "items": _ref("check")}}
    for definition in definitions.values():
        _allow_references(definition.get("properties", {}))
    definitions |= {f"{name}_check": _item(kind) for name, kind in kinds.items()}
    definitions |= {
        "check": _check(),
        "entry": _entry(),
        "template_file": _only(template, "template", "checks"),
        "table_file": _only({**_keys(table, "TableKeys"), "checks": checks}, "table"),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "dq-assets rule file",
        "if": {"type": "array"},
        "then": {"items": _ref("entry")},
        "else": {
            "if": {"allOf": [_has("dataset", "apiVersion"), {"not": _has("table")}]},
            "then": {
                "description": "A data contract, which dq lint checks.",
                "if": _has("check"),
                "then": _ref("entry"),
            },
            "else": {"if": _has("template"), "then": _ref("template_file"), "else": _ref("table_file")},
        },
        "$defs": definitions,
    }
