"""Reports and errors as JSON or YAML."""

import dataclasses
import json
import math
from typing import Any

from dlatool.errors import DlatoolError
from dlatool.reports import OMITTED, OMITTED_WHEN_NONE

SCHEMA_VERSION = 1


def report_document(report: Any, output_format: str) -> str:
    return _serialised(plain(report), output_format)


def error_document(error: DlatoolError, output_format: str) -> str:
    fields = {"code": error.exit_code, "kind": error.kind, "message": error.message}
    return _serialised({"error": fields | {"hint": error.hint}}, output_format)


def plain(value: Any) -> Any:
    """Dictionaries, lists and scalars alone, with null for what JSON cannot hold."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if OMITTED not in field.metadata
            and (getattr(value, field.name) is not None or OMITTED_WHEN_NONE not in field.metadata)
        }
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def _serialised(fields: dict[str, Any], output_format: str) -> str:
    document = {"schema_version": SCHEMA_VERSION, **fields}
    if output_format == "json":
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
    import yaml

    return yaml.safe_dump(document, sort_keys=False)
