"""Between users' numbers and a tensor's storage type."""

import threading
from dataclasses import replace

import numpy as np

from dlatool import messages
from dlatool.errors import FileError, ValuesError
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import PLAIN, Tensor
from dlatool.units import format_share

# Past this, the values are not those that the model's range is for.
_MAX_CLIPPED_SHARE = 0.25
_CHECK_THE_RANGE = (
    "Check the preprocessing and the scale: pixels often need --std 255 or a --preset. "
    "If this is meant, add --allow-clipping."
)


class InputConverter:
    """Converts samples for one input, and counts the values that did not fit."""

    def __init__(
        self, tensor: Tensor, scale: float | None, label: str, allow_clipping: bool
    ) -> None:
        assert tensor.dtype is not None
        self._allow_clipping = allow_clipping
        self._has_values = self._has_steps = False  # other than zero; beyond one step
        self._name, self._scale, self._label = tensor.name, scale, label
        self._dtype, self._is_integer = np.dtype(tensor.dtype), tensor.is_integer
        if self._dtype.kind != "b":
            limits = np.iinfo(tensor.dtype) if tensor.is_integer else np.finfo(tensor.dtype)
            self._least, self._most = limits.min, limits.max
        self._worst_share, self._integers_are = 0.0, tensor.integers_are
        self._given: np.dtype[np.generic] | None = None
        self._seen = self._clipped = self._not_numbers = 0
        self._counting = threading.Lock()  # samples are converted on several threads

    @property
    def clipped_share(self) -> float:
        return self._clipped / max(1, self._seen)

    def convert(self, samples: Array) -> Array:
        self._given = given = samples.dtype
        with self._counting:
            self._seen += samples.size
        if given.kind != "f" and self._integers_are == "ambiguous":
            raise FileError(
                f"{self._label} holds integers, which may or may not be quantised already: "
                f"several stages read '{self._name}', in different forms",
                "Save it as floats, or declare its type under `inputs:`.",
            )
        if self._is_integer and given.kind != "f" and not self._integers_are:
            return samples if given == self._dtype else self._as_quantised(samples)
        # A value too large for the arithmetic becomes infinite, and is then clipped.
        with np.errstate(all="ignore"):
            return self._quantised(samples) if self._is_integer else self._to_float(samples)

    def report(self) -> None:
        """Say what was done, once every sample has been seen."""
        if action := self._action():
            messages.note(f"{self._label}: {action}")
        self._check_clipping()
        self._warn()

    def check_is_not_rounded_away(self) -> None:
        """Refuse a data set whose values are all too small for the input's scale."""
        if self._has_values and not self._has_steps and not self._allow_clipping:
            raise ValuesError(
                f"every value of {self._label} rounds to 0 or 1 steps of '{self._name}', whose "
                f"scale is {self._scale:.3g}",
                "Check the scale, and any --std: the model takes far larger values. "
                "If this is meant, add --allow-clipping.",
            )

    def add_counts(self, seen: int, clipped: int, not_numbers: int) -> None:
        """Of values that a GPU has converted in its place."""
        if not_numbers and self._is_integer:
            raise self._no_nan()
        self._seen += seen
        self._count(clipped, not_numbers)

    def warn_if_worse(self) -> None:
        """For endless lots: of the first with mismatches, and of any with ten times their share."""
        share = (self._clipped + self._not_numbers) / max(1, self._seen)
        try:
            self._check_clipping()
            if share > 10 * self._worst_share:
                self._worst_share = share
                self._warn()
        finally:
            self._forget()

    def _forget(self) -> None:
        self._seen = self._clipped = self._not_numbers = 0

    def _check_clipping(self) -> None:
        if self.clipped_share > _MAX_CLIPPED_SHARE and not self._allow_clipping:
            largest = self._most * (self._scale or 1) if self._is_integer else self._most
            raise ValuesError(
                f"{format_share(self.clipped_share)} of {self._label} is beyond "
                f"{largest:.5g}, the most that the {self._dtype} input '{self._name}' holds",
                _CHECK_THE_RANGE,
            )

    def _no_nan(self) -> FileError:
        return ValuesError(
            f"{self._label} holds NaN, which {self._dtype} cannot represent",
            "Check the step that made it, and that it writes every element.",
        )

    def _warn(self) -> None:
        label = self._label
        if self._not_numbers:
            messages.warn(f"{label} holds {messages.counted(self._not_numbers, 'NaN value')}")
        if self._clipped:
            how = "was clipped to" if self._is_integer else "overflowed, and was clipped to"
            messages.warn(
                f"{format_share(self.clipped_share)} of {label} ({self._clipped:,} of "
                f"{self._seen:,} values) {how} the {self._dtype} range of '{self._name}'"
            )

    def _action(self) -> str | None:
        if self._given is None:
            return None
        differs = self._given.name != self._dtype.name
        if not self._is_integer:
            return f"converted from {self._given.name} to {self._dtype}" if differs else None
        if self._given.kind == "f" or self._integers_are:
            return f"quantised to {self._dtype} with a scale of {self._scale:.6g}"
        if differs or self._scale is not None:
            return f"its integers are taken as already quantised {self._dtype}"
        return None

    def _count(self, clipped: int, not_numbers: int = 0) -> None:
        with self._counting:
            self._clipped += clipped
            self._not_numbers += not_numbers

    def _to_float(self, samples: Array) -> Array:
        converted = samples.astype(self._dtype, copy=False)
        if np.count_nonzero(np.isfinite(converted)) == converted.size:
            return converted
        self._count(int(np.isinf(converted).sum()), int(np.isnan(converted).sum()))
        return converted.clip(self._least, self._most)

    def _quantised(self, samples: Array) -> Array:
        if self._scale is None:
            raise FileError(
                f"{self._label} gives floats, but '{self._name}' is {self._dtype} and has no scale",
                "A loadable does not store its scales. Give --scale VALUE, or --calib FILE; in a "
                "pipeline, give its stage `scale:` or `calib:`.",
            )
        steps = samples.astype(np.float64)
        steps /= self._scale
        np.rint(steps, out=steps)
        if not self._has_steps:
            self._has_values |= bool(samples.any())
            self._has_steps |= bool(np.abs(steps).max() > 1)
        quantised: Array = steps.astype(self._dtype)
        # What the type cannot hold, NaN included, comes back as something else.
        if not (mismatches := np.count_nonzero(quantised != steps)):
            return quantised
        if np.isnan(steps).any():
            raise self._no_nan()
        self._count(int(mismatches))
        return steps.clip(self._least, self._most, out=steps).astype(self._dtype)

    def _as_quantised(self, samples: Array) -> Array:
        if np.can_cast(samples.dtype, self._dtype):
            return samples.astype(self._dtype)
        for extreme in (int(samples.min()), int(samples.max())):
            if not self._least <= extreme <= self._most:
                raise FileError(
                    f"{self._label} holds {extreme}, which does not fit the {self._dtype} "
                    f"input '{self._name}'",
                    "Integers are taken as already quantised. To have them quantised, "
                    "save them as floats and give --scale or --calib.",
                )
        return samples.astype(self._dtype)


class _PlainConverter(InputConverter):
    """Its integers are just numbers, and have no scale."""

    def convert(self, samples: Array) -> Array:
        if self._dtype.kind == "f" and samples.dtype != self._dtype:
            return super().convert(samples)
        self._given = samples.dtype
        with np.errstate(all="ignore"):
            converted = samples.astype(self._dtype, copy=False)
        if converted is not samples and (mismatches := samples[converted != samples]).size:
            raise FileError(
                f"{self._label} holds {mismatches[0]:g}, which does not fit the {self._dtype} "
                f"input '{self._name}'",
                f"It is never rounded. Give {self._dtype}, with no --mean, --std or --preset.",
            )
        return converted

    def _action(self) -> str | None:
        if self._given is None or self._given.name == self._dtype.name:
            return None
        return f"converted from {self._given.name} to {self._dtype}"


class _SimulatedConverter(InputConverter):
    """It counts and refuses as the DLA's own input would. The simulation does the rounding."""

    def __init__(self, tensor: Tensor, label: str, allow_clipping: bool) -> None:
        assert tensor.rounding is not None
        stored = replace(tensor, dtype=tensor.rounding.dtype, integers_are="numbers")
        super().__init__(stored, tensor.rounding.scale, label, allow_clipping)
        self._port_dtype = np.dtype(tensor.dtype)

    def convert(self, samples: Array) -> Array:
        super().convert(samples)
        most = np.finfo(self._port_dtype if self._is_integer else self._dtype).max
        wide = samples.astype(np.result_type(samples.dtype, np.float32), copy=False)
        return wide.clip(-float(most), float(most)).astype(self._port_dtype, copy=False)

    def _action(self) -> str | None:
        return None


def converter_for(
    tensor: Tensor, scale: float | None, label: str, allow_clipping: bool
) -> InputConverter:
    if tensor.rounding:
        return _SimulatedConverter(tensor, label, allow_clipping)
    kind = _PlainConverter if tensor.layout == PLAIN else InputConverter
    return kind(tensor, scale, label, allow_clipping)


def dequantised(stored: Array, scale: float | None) -> Array:
    return stored if scale is None else stored * np.float32(scale)
