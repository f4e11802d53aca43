"""Releasing native resources in reverse order, whatever fails on the way."""

from collections.abc import Callable
from functools import partial

from dlatool import messages
from dlatool.errors import DlatoolError


class Resources:
    """Like an ExitStack, except that a failed release never hides the error in flight.

    That matters because after a fault, each cuDLA and CUDA call repeats the same fault.
    """

    def __init__(self) -> None:
        self._releases: list[Callable[[], object]] = []

    def __enter__(self) -> "Resources":
        return self

    def __exit__(self, _kind: object, in_flight: BaseException | None, _traceback: object) -> None:
        try:
            self.release()
        except DlatoolError:
            if in_flight is None:
                raise

    def defer(self, release: Callable[..., object], *arguments: object) -> None:
        self._releases.append(partial(release, *arguments))

    def reserve(self) -> "Resources":
        """A place at this point of the order, for resources that are taken later."""
        later = Resources()
        self.defer(later.release)
        return later

    def abandon(self) -> None:
        """Release none of what it holds, as when a device that has hung may yet use it."""
        self._releases.clear()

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
