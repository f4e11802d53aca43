"""A folder's recorded preprocessing, as the flags that would give it."""

from collections.abc import Mapping
from typing import Any

from dlatool.data.preprocessing import as_flags


def preprocessing_in_words(preprocessing: Mapping[str, Any] | None) -> str | None:
    if preprocessing is None:
        return None
    return as_flags(preprocessing) or "pixels as they are, from 0 to 255"
