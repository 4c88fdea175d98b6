"""The report's published JSON Schema, and a variant that allows no key that it does not name."""

import functools
import json
from importlib.resources import files

from jsonschema_rs import Draft202012Validator


def published_schema():
    return json.loads((files("jtrace.export") / "report.schema.json").read_text())


def _closed(node):
    if not isinstance(node, dict):
        return node
    closed = {key: _closed(value) for key, value in node.items()}
    is_record = "object" in node.get("type", ()) and "additionalProperties" not in node
    return closed | {"unevaluatedProperties": False} if is_record else closed


@functools.cache
def _validator(strict):
    schema = _closed(published_schema()) if strict else published_schema()
    return Draft202012Validator(schema, validate_formats=True)


def schema_errors(report, *, strict=True):
    return [
        (error.instance_path, error.message) for error in _validator(strict).iter_errors(report)
    ]
