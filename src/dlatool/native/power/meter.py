"""What a benchmark needs of either kind of sensor."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from dlatool.errors import UnavailableError

# How a sign of throttling ends if heat is its cause.
TOO_HOT = "was too hot"

_RETRIES = 2
_SECONDS_BEFORE_RETRYING = 0.05


class Meter(ABC):
    """Reads power from a sensor: a Jetson's rails, or a PC's GPU."""

    subject: str | None  # what its total is of: "module" or "gpu"
    rails: Sequence[str]
    summed: Sequence[str]  # the rails that make up the total; none if they are not known
    dla_rail: str | None = None  # which the DLA shares with others

    @abstractmethod
    def watts(self) -> dict[str, float]:
        """Read each rail that can be read."""

    @abstractmethod
    def why_no_total(self) -> UnavailableError: ...

    def watts_patiently(self) -> dict[str, float]:
        """Read the rails, and retry any that fail. Use it for a single reading."""
        watts = self.watts()
        for _ in range(_RETRIES):
            if watts.keys() < set(self.rails):
                time.sleep(_SECONDS_BEFORE_RETRYING)
                watts |= self.watts()
        return watts

    def watch_throttling(self) -> Callable[[], set[str]]:
        """Return a function that lists the signs of throttling from now on."""
        return set

    def joules(self) -> float | None:
        """The total so far, if the sensor counts it."""
        return None

    def step_w(self) -> float:
        """The least change in the total that is sure to show."""
        return 0.0

    def total(self, watts: Mapping[str, float]) -> float | None:
        """Sum the rails. None if one is missing, or if the sum is zero, which cannot be right."""
        is_whole = all(name in watts for name in self.summed)
        total = sum(watts.get(name, 0) for name in self.summed)
        return total if is_whole and total > 0 else None


class NoMeter(Meter):
    """Stands in where no sensor can be read, and keeps the reason."""

    subject = None
    rails = ()
    summed = ()

    def __init__(self, cause: UnavailableError) -> None:
        self._cause = cause

    def watts(self) -> dict[str, float]:
        return {}

    def why_no_total(self) -> UnavailableError:
        return self._cause
