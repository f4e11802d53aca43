"""Releasing native resources in reverse order, whatever fails on the way."""

from collections.abc import Callable
from functools import partial

from dlatool import messages
from dlatool.errors import DlatoolError


class Resources:
    """Releases native resources in reverse order, like an ExitStack.

    A failed release never hides the error in flight. That matters because after a fault, each cuDLA
    and CUDA call repeats the same fault.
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
        """Call `release(*arguments)` when the resources are released."""
        self._releases.append(partial(release, *arguments))

    def reserve(self) -> "Resources":
        """Keep a place at this point of the order, for resources that are acquired later."""
        later = Resources()
        self.defer(later.release)
        return later

    def abandon(self) -> None:
        """Forget every resource without releasing it, as when a hung device may still use them."""
        self._releases.clear()

    def release(self) -> None:
        """Release everything, and then raise the first failure, if any."""
        failures = []
        while self._releases:
            try:
                self._releases.pop()()
            except DlatoolError as error:
                messages.log(f"while cleaning up: {error}")
                failures.append(error)
        if failures:
            raise failures[0]
