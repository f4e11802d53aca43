"""Evaluating a pair of look-up tables, in float64."""

import numpy as np

from dlatool.nvdla.lut import LookupTable, Lut
from dlatool.tensors.placement import Array

_BELOW, _HIT, _ABOVE = -1, 0, 1


def look_up(lut: Lut, x: Array) -> Array:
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
    """The table's value for each x, and on which side of its entries x lies."""
    entries, distance = table.entries, x - table.start
    if table.exponential:
        mantissa, exponent = np.frexp(distance)
        index, fraction = exponent - 1.0 - table.exponent, 2 * mantissa - 1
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
