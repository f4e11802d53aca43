"""Defines a reference: the values that one output should have, read a part at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dlatool.tensors.placement import Array

# A part has about this many elements, or else one row.
_PART_ELEMENTS = 1 << 19


@dataclass(frozen=True, slots=True)
class Reference:
    """Reads any rows of an array that may be too large for memory."""

    shape: tuple[int, ...]
    read: Callable[[int, int], Array]  # takes a range of the first axis
    paths: tuple[str, ...] = ()  # if the array is many files

    @classmethod
    def of(cls, array: Array) -> "Reference":
        return cls(array.shape, lambda start, stop: array[start:stop])

    @property
    def rows_in_a_part(self) -> int:
        if len(self.shape) == 1:
            return self.shape[0]
        return max(1, _PART_ELEMENTS // math.prod(self.shape[1:]))

    def rows_for_whole_samples(self, samples: int) -> int:
        """Returns how many rows to read at once so that none of the `samples` is divided."""
        rows_per_sample = self.shape[0] // samples
        return rows_per_sample * max(1, self.rows_in_a_part // rows_per_sample)

    def parts(self, rows_at_once: int | None = None) -> Iterator[Array]:
        rows = self.shape[0]
        step = rows_at_once or self.rows_in_a_part
        for start in range(0, rows, step):
            yield self.read(start, min(start + step, rows))
