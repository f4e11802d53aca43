"""Reports and errors as JSON or YAML."""

import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

from dlatool.errors import DlatoolError
from dlatool.reports import INLINED, OMITTED, OMITTED_WHEN_NONE

SCHEMA_VERSION = 1


def report_document(report: Any, output_format: str) -> str:
    return _serialise(plain(report), output_format)


def error_document(error: DlatoolError, output_format: str) -> str:
    fields = {
        "code": error.exit_code,
        "kind": error.kind,
        "message": error.message,
        "hint": error.hint,
    }
    return _serialise({"error": fields}, output_format)


def plain(value: Any) -> Any:
    """Reduce a report to dictionaries, lists and scalars, with null for what JSON cannot hold."""
    if dataclasses.is_dataclass(value):
        return {name: plain(item) for name, item in _reported_fields(value)}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def _reported_fields(record: Any) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_absent = value is None and OMITTED_WHEN_NONE in field.metadata
        if INLINED in field.metadata:
            yield from value.items()
        elif not is_absent and OMITTED not in field.metadata:
            yield field.name, value


def _serialise(fields: dict[str, Any], output_format: str) -> str:
    document = {"schema_version": SCHEMA_VERSION, **fields}
    if output_format == "json":
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
    import yaml

    return yaml.safe_dump(document, sort_keys=False)
