"""A folder's recorded preprocessing, as the flags that would give it."""

from collections.abc import Mapping
from typing import Any


def preprocessing_in_words(preprocessing: Mapping[str, Any] | None) -> str | None:
    if preprocessing is None:
        return None
    flags = [_flag(name, value) for name, value in preprocessing.items()]
    return " ".join(flags) or "pixels as they are, from 0 to 255"


def _flag(name: str, value: Any) -> str:
    if value is True:
        return f"--{name}"
    values = value if isinstance(value, list) else [value]
    return f"--{name} {','.join(item if isinstance(item, str) else f'{item:g}' for item in values)}"
