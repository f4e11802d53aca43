"""What every call from Python does first and last: read its keywords, and explain its failure."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dlatool.errors import UsageError, explain
from dlatool.options.option import Given, Option, Written, closest
from dlatool.options.values import ValueType

# An empty list here is more likely a glob that matched nothing than a wish.
_CHECKS = ("expect", "labels", "max_latency", "require")


class _Explaining:
    """Turns the system's errors into ours. A generator would cost each `run` microseconds."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        if isinstance(raised, OSError | MemoryError):
            raise explain(raised) from raised


explaining = _Explaining()


def path_of(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        shown = repr(path) if isinstance(path, str) else f"a {type(path).__name__}"
        raise UsageError(
            f"{shown} is not a path",
            "Name a file. Arrays go to the `run` of a model from `dlatool.load`.",
        )
    return text


def read_keywords(keywords: Mapping[str, Any], table: Sequence[Option]) -> Given:
    """None is the same as leaving a keyword out."""
    options = {option.name: option for option in table}
    given: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in options:
            raise UsageError(f"unknown keyword '{name}'", closest(name, options, "keywords"))
        option = options[name]
        if value is None:
            continue
        if option.value is None:
            if isinstance(value, Iterable) or value not in (True, False):
                raise UsageError(f"{name} is {value!r}", "Give True or False.")
            if value or option.has_opposite:
                given[name] = bool(value)
        elif texts := option.texts_of(_written(value, option.value)):
            given[name] = option.parse(texts)
        elif name in _CHECKS:
            raise UsageError(f"{name} is empty, so nothing would be checked", "Give None, or more.")
    return given


def _written(value: Any, kind: ValueType) -> Written:
    if isinstance(value, Mapping):
        return {str(name): _text(item, kind) for name, item in value.items()}
    if kind.is_path and hasattr(value, "shape"):
        return path_of(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_written(item, kind) for item in value]
    return _text(value, kind)


def _text(value: object, kind: ValueType) -> str:
    if kind.is_path:
        return path_of(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    number = str(value) if isinstance(value, numbers.Integral) else repr(float(value))
    return number + kind.unit
