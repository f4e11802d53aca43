"""A request that has passed every check that needs no device."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from dlatool.data.patterns import is_pattern
from dlatool.errors import DlatoolError, reporting
from dlatool.files.streams import is_stream
from dlatool.runtime.pool import RunnerPool
from dlatool.runtime.runner import NO_LOCK, Lock, Runner, open_runner
from dlatool.runtime.stages.base import PortsChanged, StageSpec
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports

_Fit = TypeVar("_Fit")


class DryRun(NamedTuple):
    """For a plan that is only checked, and perhaps on another machine than is to run it."""

    folders: Sequence[str]  # that earlier work would have made by then


class Plan(Generic[_Fit]):
    """`fit` opens and checks the files in `reads`, for a model with the given ports.

    On a DLA a mismatch stands only once cuDLA has given the same ports, or could not be asked.
    """

    def __init__(
        self, spec: StageSpec, reads: Sequence[NamedFile], fit: Callable[[Ports], _Fit]
    ) -> None:
        self.spec, self._fit = spec, fit
        self._ports: Ports | None = None
        self._mismatch: DlatoolError | None = None
        for named in reads:
            if not any(os.path.exists(path) or is_pattern(path) for path in named.paths):
                with reporting("read", named.paths[-1]):
                    os.stat(named.paths[-1])
        # A pipe can be read just once, so it waits for the last word.
        if spec.is_provisional and any(map(is_stream, paths_of(reads))):
            return
        try:
            self._ports = spec.ports()
            self._fitted = fit(self._ports)
        except DlatoolError as mismatch:
            if not spec.is_provisional:
                raise
            self._mismatch = mismatch

    def without_device(self) -> _Fit:
        fitted = self._for(self.spec.ports())
        self.spec.verify()
        return fitted

    def open(self, stack: contextlib.ExitStack, lock: Lock = NO_LOCK) -> tuple[Runner, _Fit]:
        self.spec.build()
        try:
            runner = stack.enter_context(open_runner(self.spec, lock))
        except PortsChanged:
            self.spec.build()
            runner = stack.enter_context(open_runner(self.spec, lock))
        except DlatoolError:
            if self._mismatch and self._ports:
                raise self._mismatch from None
            raise
        return runner, self._for(runner.ports)

    def open_pool(
        self,
        stack: contextlib.ExitStack,
        on_every_core: bool,
        lock_for: Callable[[StageSpec], Lock],
    ) -> tuple[RunnerPool, _Fit]:
        """`lock_for` is asked once for each runner."""
        cores = self.spec.on_every_core() if on_every_core else [self.spec]
        first, fitted = self.open(stack, lock_for(cores[0]))

        def open_more(core: StageSpec) -> Runner:
            return stack.enter_context(open_runner(core, lock_for(core)))

        return RunnerPool(first, cores, open_more), fitted

    def _for(self, ports: Ports) -> _Fit:
        if ports != self._ports:
            return self._fit(ports)
        if self._mismatch:
            raise self._mismatch
        return self._fitted


def paths_of(reads: Iterable[NamedFile]) -> list[str]:
    return [path for named in reads for path in named.paths]
