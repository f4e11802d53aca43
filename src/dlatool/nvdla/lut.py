"""The pair of look-up tables that SDP and CDP use for curves."""

from dataclasses import dataclass

import numpy as np

from dlatool.formats.binary import Bytes, integer, unpack
from dlatool.tensors.placement import Array


@dataclass(frozen=True, slots=True, eq=False)
class LookupTable:
    """Holds entries to interpolate between, and a straight line for each side of them."""

    entries: Array  # float64
    exponential: bool
    exponent: int  # entries lie 2**exponent apart, or start there if they are exponential
    start: float
    end: float
    below_from: float
    slope_below: float
    slope_above: float


@dataclass(frozen=True, slots=True, eq=False)
class Lut:
    """Holds the hardware's two look-up tables, and the rules for choosing between them."""

    tables: tuple[LookupTable, LookupTable]
    # Which table wins unless exactly one of them is hit.
    when_mixed: int
    when_below: int
    when_above: int


def parse_lut(record: Bytes, is_float: bool) -> Lut:
    tables = (_table(record, 0, is_float), _table(record, 1, is_float))
    when_mixed, when_below, when_above = (min(1, choice) for choice in unpack("3B", record, 696))
    return Lut(tables, when_mixed, when_below, when_above)


def _table(record: Bytes, which: int, is_float: bool) -> LookupTable:
    offset, count = ((0, 65), (130, 257))[which]
    exponential = which == 0 and record[699] == 0
    exponent = integer("b", record, 644 + 2 * which)
    start, end = unpack("f4xf" if is_float else "2q", record, 648 + 16 * which)
    below, above = (_slope(record, 680 + 8 * which + side, is_float) for side in (0, 4))
    first_step = 2.0**exponent if exponential and (is_float or exponent > 0) else 0.0
    return LookupTable(
        entries=np.array(unpack(f"{count}{'e' if is_float else 'h'}", record, offset), np.float64),
        exponential=exponential,
        exponent=exponent,
        start=float(start),
        end=float(end),
        below_from=start + first_step,
        slope_below=below,
        slope_above=above,
    )


def _slope(record: Bytes, offset: int, is_float: bool) -> float:
    if is_float:
        return float(unpack("e", record, offset)[0])
    factor, shift = unpack("hb", record, offset)
    return float(factor * 2.0**-shift)
