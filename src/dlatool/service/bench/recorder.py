"""Keeping latencies, in bounded memory however long the run is."""

import math
import random
from array import array

import numpy as np

from dlatool.tensors.placement import Array

MAX_KEPT = 1 << 20


class Recorder:
    """Accumulates latencies in bounded memory.

    The count, sum and extremes are exact. Past MAX_KEPT, `kept` is an even sample, in order.
    """

    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self.minimum = math.inf
        self.maximum = 0.0
        self._kept = array("d")
        self._stride = 1
        self._next_kept = 0
        # One at random from each stride, since a fixed one could miss a periodic spike.
        self._random = random.Random(0)

    def add(self, milliseconds: float) -> None:
        if self.count == self._next_kept:
            self._keep(milliseconds)
        self.count += 1
        self.total += milliseconds
        self.minimum = min(self.minimum, milliseconds)
        self.maximum = max(self.maximum, milliseconds)

    @property
    def kept(self) -> Array:
        return np.array(self._kept)

    def _keep(self, milliseconds: float) -> None:
        self._kept.append(milliseconds)
        if len(self._kept) == MAX_KEPT:
            pairs = self.kept.reshape(-1, 2)
            takes_first = np.random.default_rng(self.count).random(len(pairs)) < 0.5
            self._kept = array("d", np.where(takes_first, pairs[:, 0], pairs[:, 1]).tobytes())
            self._stride *= 2
        self._next_kept = len(self._kept) * self._stride + int(self._random.random() * self._stride)
