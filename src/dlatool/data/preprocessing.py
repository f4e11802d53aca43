"""What to do to images. It stands apart so that arrays can be read without loading Pillow."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preprocessing:
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    resize: bool = False
