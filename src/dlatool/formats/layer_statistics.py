"""The CSV into which cuDLA translates a task's layer statistics."""

import csv
import math
from collections.abc import Mapping

from dlatool.formats.binary import FormatError

# A layer may wait, or overlap another, between its start and its end. These are its engines' work.
_ENGINES = ("net_duration_cpipes_ms", "net_duration_rubik_ms", "net_duration_bdma_ms")


def parse_layer_statistics(text: str) -> list[tuple[str, float, float]]:
    """Each layer's name, start and duration in milliseconds. Newer compilers add columns."""
    rows = csv.DictReader(text.splitlines(), quotechar="'", skipinitialspace=True)
    try:
        layers = [(row["layer_name"], float(row["start_ms"]), _duration(row)) for row in rows]
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"cuDLA's layer statistics have an unknown form: {text[:80]}") from error
    return [layer for layer in layers if math.isfinite(layer[1] + layer[2])]


def _duration(row: Mapping[str, str]) -> float:
    """A compiler that is too old for those columns may still leave them empty, or zero."""
    net = sum(float(row.get(engine) or 0) for engine in _ENGINES)
    return net if net > 0 else float(row["end_ms"]) - float(row["start_ms"])
