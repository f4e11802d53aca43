"""The CSV into which cuDLA translates a task's layer statistics."""

import csv
import math
from collections.abc import Mapping

from dlatool.formats.binary import FormatError

# A layer may wait, or overlap another, between its start and its end. These are its engines' work.
_ENGINES = ("net_duration_cpipes_ms", "net_duration_rubik_ms", "net_duration_bdma_ms")


def parse_layer_statistics(text: str) -> list[tuple[str, float, float]]:
    """Each layer's name, start and duration in milliseconds. Newer compilers add columns."""
    try:
        rows = list(csv.DictReader(text.splitlines(), quotechar="'", skipinitialspace=True))
        nets = list(map(_net_duration, rows))
        # A compiler that is too old for those columns may leave them all zero.
        if not any(nets):
            nets = [None] * len(rows)
        layers = []
        for row, net in zip(rows, nets, strict=True):
            duration = _span(row) if net is None else net
            layers.append((row["layer_name"], float(row["start_ms"]), duration))
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"cuDLA's layer statistics are in an unknown format: {text[:80]}"
        ) from error
    return [layer for layer in layers if math.isfinite(layer[1] + layer[2])]


def _net_duration(row: Mapping[str, str]) -> float | None:
    figures = [float(cell) for engine in _ENGINES if (cell := row.get(engine))]
    return sum(figures) if figures and 0 <= sum(figures) < math.inf else None


def _span(row: Mapping[str, str]) -> float:
    return float(row["end_ms"]) - float(row["start_ms"])
