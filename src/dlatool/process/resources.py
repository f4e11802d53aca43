"""Releasing native resources in reverse order, whatever fails on the way."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from types import TracebackType

from dlatool import messages
from dlatool.errors import DeviceError, DlatoolError
from dlatool.process import interrupts, watchdog

DEFAULT_TIMEOUT_SECONDS = 10.0
_SETUP_SECONDS = 5.0


class Resources:
    """Like an ExitStack, except that a failed release never hides the error in flight.

    That matters because after a fault, each cuDLA and CUDA call repeats the same fault.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._releases: list[Callable[[], object]] = []

    def __enter__(self) -> "Resources":
        return self

    def __exit__(
        self,
        _kind: type[BaseException] | None,
        in_flight: BaseException | None,
        _traceback: TracebackType | None,
    ) -> None:
        stuck = in_flight if isinstance(in_flight, DeviceError) else driver_stuck("cleaning up")
        with interrupts.held(), watchdog.Deadline(self._timeout, stuck):
            try:
                self.release()
            except DlatoolError:
                if in_flight is None:
                    raise

    @contextlib.contextmanager
    def acquiring(self, activity: str) -> Iterator[None]:
        """While resources are taken, an interruption waits and a driver that hangs is noticed."""
        with interrupts.held(), watchdog.Deadline(self._timeout, driver_stuck(activity)):
            yield

    def defer(self, release: Callable[..., object], *arguments: object) -> None:
        self._releases.append(partial(release, *arguments))

    def reserve(self) -> "Resources":
        """A place at this point of the order, for resources that are taken later."""
        later = Resources()
        self.defer(later.release)
        return later

    def release(self) -> None:
        failures = []
        while self._releases:
            try:
                self._releases.pop()()
            except DlatoolError as error:
                messages.log(f"while cleaning up: {error}")
                failures.append(error)
        if failures:
            raise failures[0]


def setup_limit(timeout: float) -> float:
    """Starting CUDA takes seconds on a Jetson, however short the work is."""
    return timeout + _SETUP_SECONDS


def driver_stuck(activity: str) -> DeviceError:
    return DeviceError(
        f"timed out: the driver did not return while {activity}",
        "Raise --timeout if the work is really that long. Otherwise read dmesg, and reboot.",
    )
