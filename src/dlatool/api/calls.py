"""Reading the paths and keywords of a call from Python."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from dlatool.errors import UsageError
from dlatool.options.fields import options_of
from dlatool.options.option import Given, Option, Written, closest
from dlatool.options.values import ValueType

StrPath = str | os.PathLike[str]


def path_of(path: object) -> str:
    """Check that an argument is a path, and return it as text."""
    if isinstance(path, str | os.PathLike):
        text = os.fsdecode(path)
        if text and "\0" not in text:
            return text
    shown = repr(path) if isinstance(path, str) else f"a {type(path).__name__}"
    raise UsageError(
        f"{shown} is not a path",
        "Name a file. To run arrays, use the `run` method of a model from `dlatool.load`.",
    )


def keyword_options(*requests: type) -> list[Option]:
    """The options of these requests that Python takes."""
    return [option for option in options_of(*requests) if option.is_keyword]


def read_keywords(keywords: Mapping[str, Any], *requests: type) -> Given:
    """Parse keywords as the options of these requests. None is the same as leaving one out."""
    options = {option.name: option for option in keyword_options(*requests)}
    given: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in options:
            raise UsageError(f"unknown keyword '{name}'", closest(name, options, "keywords"))
        if value is None:
            continue
        parsed = _parse(options[name], value)
        if parsed is not None:
            given[name] = parsed
    return given


def _parse(option: Option, value: Any) -> Any:
    """Return None for a value that amounts to leaving the keyword out."""
    if option.value is None:
        return _parse_switch(option, value)
    texts = option.texts_of(_as_written(value, option.value))
    if texts:
        return option.parse(texts)
    # An empty list here is more likely a glob that matched nothing than a wish.
    if option.is_check:
        raise UsageError(
            f"{option.name}= is empty, so nothing would be checked",
            "Give at least one value, or None.",
        )
    return None


def _parse_switch(option: Option, value: object) -> bool | None:
    if isinstance(value, Iterable) or value not in (True, False):
        raise UsageError(f"invalid value for {option.name}=: {value!r}", "Give True or False.")
    if value or option.has_opposite:
        return bool(value)
    return None


def _as_written(value: Any, value_type: ValueType) -> Written:
    if isinstance(value, Mapping):
        return {str(name): _as_text(item, value_type) for name, item in value.items()}
    if value_type.is_path and hasattr(value, "shape"):
        return path_of(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_as_written(item, value_type) for item in value]
    return _as_text(value, value_type)


def _as_text(value: object, value_type: ValueType) -> str:
    if value_type.is_path:
        return path_of(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, numbers.Integral):
        return f"{value}{value_type.unit}"
    return f"{float(value)!r}{value_type.unit}"
