"""Converts between users' numbers and a tensor's storage type."""

import threading
from dataclasses import replace

import numpy as np

from dlatool import messages
from dlatool.errors import FileError, ValuesError
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import PLAIN, Tensor
from dlatool.units import format_share

_VALUES_QUANTISED_AT_ONCE = 1 << 15
# If more than this is clipped, the data cannot be what the model's range was made for.
_MAX_CLIPPED_SHARE = 0.25
_CHECK_THE_RANGE = (
    "Check the preprocessing and the scale: pixels often need --std 255 or a --preset. "
    "If this is intended, add --allow-clipping."
)


class InputConverter:
    """Converts samples for one input, and counts the values that did not fit."""

    def __init__(
        self, tensor: Tensor, scale: float | None, label: str, allow_clipping: bool
    ) -> None:
        assert tensor.dtype is not None
        self._name = tensor.name
        self._dtype = np.dtype(tensor.dtype)
        self._is_integer = tensor.is_integer
        self._integers_are = tensor.integers_are
        self._scale = scale
        self._label = label
        self._allow_clipping = allow_clipping
        if self._dtype.kind != "b":
            limits = np.iinfo(tensor.dtype) if tensor.is_integer else np.finfo(tensor.dtype)
            self._min = limits.min
            self._max = limits.max

        self._source_dtype: np.dtype[np.generic] | None = None
        self._has_nonzero = False
        self._exceeds_one_step = False
        self._worst_share = 0.0
        self._seen = 0
        self._clipped = 0
        self._nans = 0
        self._count_lock = threading.Lock()  # samples are converted on several threads

    @property
    def clipped_share(self) -> float:
        return self._clipped / max(1, self._seen)

    def convert(self, samples: Array) -> Array:
        """Return samples in the tensor's type, quantised and clipped as needed."""
        source_dtype = samples.dtype
        self._source_dtype = source_dtype
        with self._count_lock:
            self._seen += samples.size
        if source_dtype.kind != "f" and self._integers_are == "ambiguous":
            raise FileError(
                f"{self._label} holds integers, which may or may not be quantised already: "
                f"several stages read '{self._name}', in different forms",
                "Save the data as floats, or declare the input's type under `inputs:`.",
            )
        if self._is_integer and source_dtype.kind != "f" and not self._integers_are:
            return samples if source_dtype == self._dtype else self._cast_quantised(samples)
        # A value too large for the arithmetic becomes infinite, and is then clipped.
        with np.errstate(all="ignore"):
            return self._quantise(samples) if self._is_integer else self._to_float(samples)

    def report(self) -> None:
        """Say what was done, once every sample has been seen."""
        conversion = self._describe_conversion()
        if conversion:
            messages.note(f"{self._label}: {conversion}")
        self._check_clipping()
        self._warn()

    def check_is_not_rounded_away(self) -> None:
        """Refuse a data set whose values are all too small for the input's scale."""
        if self._has_nonzero and not self._exceeds_one_step and not self._allow_clipping:
            raise ValuesError(
                f"every value of {self._label} rounds to 0 or 1 steps of '{self._name}', whose "
                f"scale is {self._scale:.3g}",
                "Check the scale, and any --std: the model takes far larger values. "
                "If this is intended, add --allow-clipping.",
            )

    def add_counts(self, seen: int, clipped: int, nans: int) -> None:
        """Count values that a GPU converted instead."""
        if nans and self._is_integer:
            raise self._nan_error()
        self._seen += seen
        self._count(clipped, nans)

    def warn_if_worse(self) -> None:
        """Warn of the first batch with bad values, and then only of a share ten times worse.

        This suits an endless stream of batches. Counting starts again after each call.
        """
        share = (self._clipped + self._nans) / max(1, self._seen)
        try:
            self._check_clipping()
            if share > 10 * self._worst_share:
                self._worst_share = share
                self._warn()
        finally:
            self._seen = self._clipped = self._nans = 0

    def _check_clipping(self) -> None:
        if self.clipped_share > _MAX_CLIPPED_SHARE and not self._allow_clipping:
            largest = self._max * (self._scale or 1) if self._is_integer else self._max
            raise ValuesError(
                f"{format_share(self.clipped_share)} of {self._label} is beyond "
                f"{largest:.5g}, the most that the {self._dtype} input '{self._name}' holds",
                _CHECK_THE_RANGE,
            )

    def _nan_error(self) -> FileError:
        return ValuesError(
            f"{self._label} holds NaN, which {self._dtype} cannot represent",
            "Check the step that made the data: it may leave some elements unwritten.",
        )

    def _warn(self) -> None:
        label = self._label
        if self._nans:
            messages.warn(f"{label} holds {messages.counted(self._nans, 'NaN value')}")
        if self._clipped:
            how = "was clipped to" if self._is_integer else "overflowed, and was clipped to"
            messages.warn(
                f"{format_share(self.clipped_share)} of {label} ({self._clipped:,} of "
                f"{self._seen:,} values) {how} the {self._dtype} range of '{self._name}'"
            )

    def _describe_conversion(self) -> str | None:
        if self._source_dtype is None:
            return None
        differs = self._source_dtype.name != self._dtype.name
        if not self._is_integer:
            return f"converted from {self._source_dtype.name} to {self._dtype}" if differs else None
        if self._source_dtype.kind == "f" or self._integers_are:
            return f"quantised to {self._dtype} with a scale of {self._scale:.6g}"
        if differs or self._scale is not None:
            return f"its integers are taken as already quantised {self._dtype}"
        return None

    def _count(self, clipped: int, nans: int = 0) -> None:
        with self._count_lock:
            self._clipped += clipped
            self._nans += nans

    def _to_float(self, samples: Array) -> Array:
        converted = samples.astype(self._dtype, copy=False)
        if np.count_nonzero(np.isfinite(converted)) == converted.size:
            return converted
        self._count(int(np.isinf(converted).sum()), int(np.isnan(converted).sum()))
        return converted.clip(self._min, self._max)

    def _quantise(self, samples: Array) -> Array:
        if self._scale is None:
            raise FileError(
                f"{self._label} gives floats, but '{self._name}' is {self._dtype} and has no scale",
                "A loadable does not store its scales. Give --scale VALUE, or --calib FILE; in a "
                "pipeline, give its stage `scale:` or `calib:`.",
            )
        quantised = np.empty_like(samples, self._dtype)
        # Whole float64 copies would leave the cache, and be paged in anew for each sample.
        chunks = np.nditer(
            [samples, quantised],
            flags=["external_loop", "buffered", "zerosize_ok"],
            op_flags=[["readonly"], ["writeonly"]],
            buffersize=_VALUES_QUANTISED_AT_ONCE,
        )
        with chunks:
            for values, results in chunks:
                results[...] = self._steps_of(values, self._scale)
        return quantised

    def _steps_of(self, values: Array, scale: float) -> Array:
        """Round values to whole steps that the type can hold, and count those that it cannot."""
        steps: Array = np.divide(values, scale, dtype=np.float64)
        np.rint(steps, out=steps)
        lowest = steps.min()
        highest = steps.max()
        if np.isnan(lowest):
            raise self._nan_error()
        if max(-lowest, highest) > 1:
            self._exceeds_one_step = True
        elif values.any():
            self._has_nonzero = True
        if lowest < self._min or highest > self._max:
            self._count(int(np.count_nonzero((steps < self._min) | (steps > self._max))))
            steps.clip(self._min, self._max, out=steps)
        return steps

    def _cast_quantised(self, samples: Array) -> Array:
        if np.can_cast(samples.dtype, self._dtype):
            return samples.astype(self._dtype)
        for extreme in (int(samples.min()), int(samples.max())):
            if not self._min <= extreme <= self._max:
                raise FileError(
                    f"{self._label} holds {extreme}, which does not fit the {self._dtype} "
                    f"input '{self._name}'",
                    "Integers are taken as already quantised. To have them quantised, "
                    "save them as floats and give --scale or --calib.",
                )
        return samples.astype(self._dtype)


class _PlainConverter(InputConverter):
    """Converts for a plain tensor, whose integers are just numbers with no scale."""

    def convert(self, samples: Array) -> Array:
        if self._dtype.kind == "f" and samples.dtype != self._dtype:
            return super().convert(samples)
        self._source_dtype = samples.dtype
        with np.errstate(all="ignore"):
            converted = samples.astype(self._dtype, copy=False)
        if converted is samples:
            return converted
        mismatches = samples[converted != samples]
        if mismatches.size:
            raise FileError(
                f"{self._label} holds {mismatches[0]:g}, which does not fit the {self._dtype} "
                f"input '{self._name}'",
                f"Values are never rounded. Give {self._dtype}, with no --mean, --std or --preset.",
            )
        return converted

    def _describe_conversion(self) -> str | None:
        if self._source_dtype is None or self._source_dtype.name == self._dtype.name:
            return None
        return f"converted from {self._source_dtype.name} to {self._dtype}"


class _SimulatedConverter(InputConverter):
    """Counts and refuses values as the DLA's input would, and leaves rounding to a simulation."""

    def __init__(self, tensor: Tensor, label: str, allow_clipping: bool) -> None:
        assert tensor.rounding is not None
        stored = replace(tensor, dtype=tensor.rounding.dtype, integers_are="numbers")
        super().__init__(stored, tensor.rounding.scale, label, allow_clipping)
        self._port_dtype = np.dtype(tensor.dtype)

    def convert(self, samples: Array) -> Array:
        super().convert(samples)
        largest = np.finfo(self._port_dtype if self._is_integer else self._dtype).max
        wide = samples.astype(np.result_type(samples.dtype, np.float32), copy=False)
        return wide.clip(-float(largest), float(largest)).astype(self._port_dtype, copy=False)

    def _describe_conversion(self) -> str | None:
        return None


def converter_for(
    tensor: Tensor, scale: float | None, label: str, allow_clipping: bool
) -> InputConverter:
    """Make the converter that suits an input. `label` names its data in messages."""
    if tensor.rounding:
        return _SimulatedConverter(tensor, label, allow_clipping)
    if tensor.layout == PLAIN:
        return _PlainConverter(tensor, scale, label, allow_clipping)
    return InputConverter(tensor, scale, label, allow_clipping)


def dequantise(stored: Array, scale: float | None) -> Array:
    """Return the real values of stored ones. Without a scale, they are the same."""
    return stored if scale is None else stored * np.float32(scale)
