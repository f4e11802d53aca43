"""A launch's grid and block. The driver would say only "invalid value" of a bad one."""

import math
from dataclasses import dataclass

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.native.cuda import attributes
from dlatool.native.cuda.kernels import Extent, Function
from dlatool.runtime.stages.kernel.indices import higher_indices
from dlatool.units import format_shape

_USUAL_BLOCK = 256
# These are the same on every GPU since Kepler.
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


@dataclass(frozen=True, slots=True)
class LaunchShape:
    """A grid or a block that is empty is ours to choose."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int

    def check(self) -> None:
        """As far as that needs no GPU."""
        if not self.grid and math.prod(self.block[1:]) > 1:
            raise UsageError("a block of several dimensions needs --grid", "Add --grid X,Y.")
        for flag, lengths, most in (
            ("--grid", self.grid, _LARGEST_GRID),
            ("--block", self.block, _LARGEST_BLOCK),
        ):
            if any(length > limit for length, limit in zip(lengths, most, strict=False)):
                raise UsageError(
                    f"{flag} {format_shape(lengths)} is too large: the limit is "
                    f"{format_shape(most)}",
                    f"Use a smaller {flag}.",
                )
        self._check_threads(_MAX_THREADS, "any kernel")

    def settled(self, elements: int, function: Function) -> "LaunchShape":
        """`elements` is the size of the largest array."""
        self._check_can_be_guessed(function)
        threads = min(_USUAL_BLOCK, function.max_threads, -(-elements // math.prod(self.grid)))
        block = self.block or (threads,)
        shape = LaunchShape(self.grid or (-(-elements // block[0]),), block, self.shared_bytes)
        if shape != self:
            why = f": a thread for each of the largest array's {elements:,} elements"
            messages.note(
                f"launching --grid {','.join(map(str, shape.grid))} "
                f"--block {','.join(map(str, block))}{'' if self.grid else why}"
            )
        shape.check()
        shape._check_threads(
            function.max_threads,
            f"with its {function.registers} registers and its launch bounds, this kernel",
        )
        room = function.context.attribute(attributes.MAX_SHARED_BYTES)
        room -= function.static_shared_bytes
        if self.shared_bytes > room:
            raise UsageError(
                f"--shared-bytes {self.shared_bytes:,} is too large: this GPU leaves the kernel "
                f"{room:,}",
                "Ask for less.",
            )
        return shape

    def _check_can_be_guessed(self, function: Function) -> None:
        """A guess has one dimension, so a kernel of several would do its first row alone."""
        if self.grid and self.block:
            return
        indices = higher_indices(function.image, function.name)
        if self.grid:
            indices = [index for index in indices if index.startswith("threadIdx")]
        if indices:
            raise UsageError(
                f"the kernel uses {' and '.join(indices)}, so its launch shape cannot be guessed",
                "Give both --grid X,Y and --block X,Y.",
            )

    def _check_threads(self, most: int, whose: str) -> None:
        if (threads := math.prod(self.block)) > most:
            raise UsageError(
                f"a block of {threads:,} threads is too large: {whose} can have {most:,}",
                "Use a smaller --block.",
            )


def extent_of(lengths: tuple[int, ...]) -> Extent:
    x, y, z = (*lengths, 1, 1)[:3]
    return x, y, z
