"""Evaluates a pair of look-up tables, in float64."""

import numpy as np

from dlatool.nvdla.lut import LookupTable, Lut
from dlatool.tensors.placement import Array

# Where a value lies, relative to a table's entries.
_BELOW = -1
_HIT = 0
_ABOVE = 1


def look_up(lut: Lut, x: Array) -> Array:
    """Look up each x in the table that covers it, or else in the one that `lut` prefers."""
    (first, first_side), (second, second_side) = (_evaluate(table, x) for table in lut.tables)
    use_second = np.select(
        [
            (first_side == _HIT) != (second_side == _HIT),
            (first_side == _BELOW) & (second_side == _BELOW),
            (first_side == _ABOVE) & (second_side == _ABOVE),
        ],
        [second_side == _HIT, bool(lut.when_below), bool(lut.when_above)],
        bool(lut.when_mixed),
    )
    return np.where(use_second, second, first)


def _evaluate(table: LookupTable, x: Array) -> tuple[Array, Array]:
    """Return the table's value for each x, and on which side of its entries x lies."""
    entries = table.entries
    distance = x - table.start
    if table.exponential:
        mantissa, exponent = np.frexp(distance)
        index = exponent - 1.0 - table.exponent
        fraction = 2 * mantissa - 1
    else:
        position = distance * 2.0**-table.exponent
        index = np.floor(position)
        fraction = position - index
    # A NaN counts as below, where the arithmetic passes it on.
    below = ~(distance > 0) | (index < 0)
    above = ~below & ((index >= len(entries) - 1) | np.isinf(distance))
    left = np.where(below | above, 0, index).astype(np.intp)
    value = np.select(
        [below, above],
        [
            entries[0] + (x - table.below_from) * table.slope_below,
            entries[-1] + (x - table.end) * table.slope_above,
        ],
        entries[left] + (entries[left + 1] - entries[left]) * fraction,
    )
    return value, np.select([below, above], [_BELOW, _ABOVE], _HIT)
