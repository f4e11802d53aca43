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
        steps = []
        if input_format["layout"] == "nhwc":
            steps.append("read as NHWC")
        if any(input_format["mean"]):
            mean = ", ".join(f"{value:g}" for value in input_format["mean"])
            steps.append(f"has {mean} subtracted")
        if steps:
            verb = "is " if input_format["layout"] == "nhwc" else ""
            yield "Input", f"'{name}' {verb}{' and '.join(steps)} while it is packed"
