"""The CSV into which cuDLA translates a task's layer statistics."""

import csv
import math

from dlatool.formats.binary import FormatError


def parse_layer_statistics(text: str) -> list[tuple[str, float, float]]:
    """Each layer's name, start and end in milliseconds. Newer compilers add columns."""
    rows = csv.DictReader(text.splitlines(), quotechar="'", skipinitialspace=True)
    try:
        layers = [(row["layer_name"], float(row["start_ms"]), float(row["end_ms"])) for row in rows]
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"cuDLA's layer statistics have an unknown form: {text[:80]}") from error
    return [layer for layer in layers if math.isfinite(layer[2] - layer[1])]
