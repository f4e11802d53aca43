"""A request that has passed every check that needs no device."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from dlatool.data.patterns import is_pattern
from dlatool.errors import DlatoolError, reporting
from dlatool.files.streams import is_stream
from dlatool.runtime.crew import Crew
from dlatool.runtime.runner import ANY_TIME, Runner, Turn, open_runner
from dlatool.runtime.stages.stage import Blueprint, PortsChanged
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports

_Fit = TypeVar("_Fit")


class Rehearsal(NamedTuple):
    """For a plan that is only checked, and perhaps on another machine than is to run it."""

    folders: Sequence[str]  # that earlier work would have made by then


class Plan(Generic[_Fit]):
    """`fit` opens and checks the files in `reads`, for a model with the given ports.

    On a DLA a misfit stands only once cuDLA has given the same ports, or could not be asked.
    """

    def __init__(
        self, blueprint: Blueprint, reads: Sequence[NamedFile], fit: Callable[[Ports], _Fit]
    ) -> None:
        self.blueprint, self._fit = blueprint, fit
        self._ports: Ports | None = None
        self._misfit: DlatoolError | None = None
        for named in reads:
            if not any(os.path.exists(path) or is_pattern(path) for path in named.paths):
                with reporting("read", named.paths[-1]):
                    os.stat(named.paths[-1])
        # A pipe can be read just once, so it waits for the last word.
        if blueprint.is_provisional and any(map(is_stream, paths_of(reads))):
            return
        try:
            self._ports = blueprint.ports()
            self._fitted = fit(self._ports)
        except DlatoolError as misfit:
            if not blueprint.is_provisional:
                raise
            self._misfit = misfit

    def without_device(self) -> _Fit:
        fitted = self._for(self.blueprint.ports())
        self.blueprint.verify()
        return fitted

    def open(self, stack: contextlib.ExitStack, turn: Turn = ANY_TIME) -> tuple[Runner, _Fit]:
        self.blueprint.build()
        try:
            runner = stack.enter_context(open_runner(self.blueprint, turn))
        except PortsChanged:
            self.blueprint.build()
            runner = stack.enter_context(open_runner(self.blueprint, turn))
        except DlatoolError:
            if self._misfit and self._ports:
                raise self._misfit from None
            raise
        return runner, self._for(runner.ports)

    def open_crew(
        self, stack: contextlib.ExitStack, on_every_core: bool, turn_on: Callable[[Blueprint], Turn]
    ) -> tuple[Crew, _Fit]:
        """`turn_on` is asked once for each runner."""
        cores = self.blueprint.on_every_core() if on_every_core else [self.blueprint]
        first, fitted = self.open(stack, turn_on(cores[0]))

        def open_more(core: Blueprint) -> Runner:
            return stack.enter_context(open_runner(core, turn_on(core)))

        return Crew(first, cores, open_more), fitted

    def _for(self, ports: Ports) -> _Fit:
        if ports != self._ports:
            return self._fit(ports)
        if self._misfit:
            raise self._misfit
        return self._fitted


def paths_of(reads: Iterable[NamedFile]) -> list[str]:
    return [path for named in reads for path in named.paths]
