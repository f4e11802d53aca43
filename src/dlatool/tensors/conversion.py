"""Between users' numbers and a tensor's storage type."""

import threading

import numpy as np

from dlatool import messages
from dlatool.errors import FileError
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Tensor
from dlatool.units import format_share


class InputConverter:
    """Converts samples for one input, and counts the values that did not fit."""

    def __init__(self, tensor: Tensor, scale: float | None, label: str) -> None:
        assert tensor.dtype is not None
        self._tensor = tensor
        self._dtype = np.dtype(tensor.dtype)
        self._scale = scale
        self._label = label
        self._seen = 0
        self._clipped = 0
        self._not_numbers = 0
        self._action = ""
        self._counting = threading.Lock()  # samples are converted on several threads

    @property
    def clipped_share(self) -> float:
        return self._clipped / max(1, self._seen)

    def convert(self, samples: Array) -> Array:
        self._count(seen=samples.size)
        # A value too large for the arithmetic becomes infinite, and is then clipped.
        with np.errstate(all="ignore"):
            if not self._tensor.is_integer:
                return self._to_float(samples)
            if samples.dtype.kind == "f":
                return self._quantised(samples)
            return self._as_quantised(samples)

    def report(self) -> None:
        """Say what was done, once every sample has been seen."""
        label, name = self._label, self._tensor.name
        if self._action:
            messages.note(f"{label}: {self._action}")
        if self._not_numbers:
            messages.warn(f"{label} holds {messages.counted(self._not_numbers, 'NaN value')}")
        if self._clipped:
            how = "was clipped to" if self._tensor.is_integer else "overflowed, and was clipped to"
            messages.warn(
                f"{format_share(self.clipped_share)} of {label} ({self._clipped:,} of "
                f"{self._seen:,} values) {how} the {self._dtype} range of '{name}'"
            )

    def _count(self, seen: int = 0, clipped: int = 0, not_numbers: int = 0) -> None:
        with self._counting:
            self._seen += seen
            self._clipped += clipped
            self._not_numbers += not_numbers

    def _to_float(self, samples: Array) -> Array:
        if samples.dtype.name != self._dtype.name:
            self._action = f"converted from {samples.dtype.name} to {self._dtype}"
        converted = samples.astype(self._dtype, copy=False)
        if np.isfinite(converted).all():
            return converted
        self._count(
            clipped=int(np.isinf(converted).sum()), not_numbers=int(np.isnan(converted).sum())
        )
        largest = np.finfo(self._dtype.name).max
        return converted.clip(-largest, largest)

    def _quantised(self, samples: Array) -> Array:
        name, limits = self._tensor.name, np.iinfo(self._dtype.name)
        if self._scale is None:
            raise FileError(
                f"{self._label} gives floats, but '{name}' is {self._dtype} and has no scale",
                "A loadable does not store its scales. Give --scale VALUE, or --calib FILE.",
            )
        self._action = f"quantised to {self._dtype} with a scale of {self._scale:.6g}"
        steps = np.divide(samples, self._scale, dtype=np.float64, casting="same_kind")
        np.rint(steps, out=steps)
        low, high = steps.min(), steps.max()
        if np.isnan(low):
            raise FileError(
                f"{self._label} holds NaN, which {self._dtype} cannot represent",
                "Check the step that made it.",
            )
        if low < limits.min or high > limits.max:
            self._count(clipped=int(np.count_nonzero((steps < limits.min) | (steps > limits.max))))
            steps.clip(limits.min, limits.max, out=steps)
        quantised: Array = steps.astype(self._dtype)
        return quantised

    def _as_quantised(self, samples: Array) -> Array:
        if samples.dtype.name != self._dtype.name or self._scale is not None:
            self._action = f"its integers are taken as already quantised {self._dtype}"
        if np.can_cast(samples.dtype, self._dtype):
            return samples.astype(self._dtype, copy=False)
        limits = np.iinfo(self._dtype.name)
        for extreme in (int(samples.min()), int(samples.max())):
            if not limits.min <= extreme <= limits.max:
                raise FileError(
                    f"{self._label} holds {extreme}, which does not fit the {self._dtype} "
                    f"input '{self._tensor.name}'",
                    "Integers are taken as already quantised. To have them quantised, "
                    "save them as floats and give --scale or --calib.",
                )
        return samples.astype(self._dtype)


def dequantised(stored: Array, scale: float | None) -> Array:
    return stored if scale is None else stored * np.float32(scale)
