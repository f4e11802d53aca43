"""Describes outputs."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.tensors.ports import PLAIN, Tensor, without_unit_axes


@dataclass(frozen=True, slots=True)
class OutputFormat:
    """How an output leaves its device."""

    dtype: str
    scale: float | None = None  # if its values are integers times this
    class_count: int | None = None  # if its values are classes, as after an ArgMax

    @property
    def step(self) -> float | None:
        return (self.scale or 1) if np.dtype(self.dtype).kind in "iu" else None


@dataclass(frozen=True, slots=True)
class OutputInfo:
    """An output that is yet to be computed, over all samples."""

    shape: tuple[int, ...]
    stored: OutputFormat
    tensor: Tensor
    available: int  # the rows that it would have without --limit
    samples: int
    picture_sides: tuple[int, ...] | None = None  # the height and width of the model's input

    @property
    def has_classes_last(self) -> bool:
        """Whether it is NHWC, as Keras exports scores: only then is it shaped as the input is."""
        if self.tensor.layout != PLAIN or len(self.shape) != 4 or not self.picture_sides:
            return False
        height, width = self.picture_sides

        def has_their_shape(rows: int, columns: int) -> bool:
            # Strides round each side by up to one.
            return abs(rows * width - columns * height) < max(height, width)

        return has_their_shape(*self.shape[1:3]) and not has_their_shape(*self.shape[2:])

    @property
    def nchw_shape(self) -> tuple[int, ...]:
        if self.has_classes_last:
            return (self.shape[0], self.shape[3], *self.shape[1:3])
        return self.shape

    @property
    def is_one_value(self) -> bool:
        """For each sample, such as a class that a kernel has chosen."""
        return self.tensor.layout == PLAIN and math.prod(self.shape[1:]) == 1

    @property
    def is_classifier(self) -> bool:
        """Whether each sample is one list of scores."""
        if self.is_one_value or self.stored.class_count:
            return False
        return len(without_unit_axes(self.shape[1:])) <= 1

    @property
    def plane(self) -> tuple[int, ...] | None:
        """Its height and width, if each sample has one value for each pixel."""
        if len(self.shape) == 4 and 1 not in (self.shape[1], self.shape[3]):
            return None
        rows, remainder = divmod(self.shape[0], self.samples)
        # An output with no batch axis has the rows of all its samples along the first.
        if remainder or rows not in (1, self.tensor.shape_for_users[0]):
            return None
        lengths = without_unit_axes((rows, *self.shape[1:]))
        return lengths if len(lengths) == 2 else None
