"""A folder's recorded preprocessing, as the flags that would give it."""

from collections.abc import Iterator, Mapping
from typing import Any

from dlatool.data.preprocessing import as_flags


def preprocessing_in_words(preprocessing: Mapping[str, Any] | None) -> str | None:
    if preprocessing is None:
        return None
    return as_flags(preprocessing) or "pixels as they are, from 0 to 255"


def input_format_rows(formats: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What is done to each input on its way to the DLA, as rows of facts."""
    for name, input_format in formats.items():
        steps = [f"{input_format['dtype']} {input_format['layout'].upper()}"]
        for key, neutral, step in (("mean", 0, "less"), ("std", 1, "divided by")):
            if set(input_format[key]) != {neutral}:
                steps.append(f"{step} {','.join(f'{value:g}' for value in input_format[key])}")
        yield "Input", f"'{name}' is packed from {', '.join(steps)}"
