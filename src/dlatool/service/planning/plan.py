"""A request that has passed every check that needs no device."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from dlatool.errors import DlatoolError, reporting
from dlatool.runtime.runner import ANY_TIME, Runner, Turn, open_runner
from dlatool.runtime.stages.stage import Blueprint
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports

_Fit = TypeVar("_Fit")


class Plan(Generic[_Fit]):
    """`fit` opens and checks the command's files for a model with the given ports.

    On a DLA a misfit stands only once cuDLA has given the same ports, or could not be asked.
    """

    def __init__(self, blueprint: Blueprint, fit: Callable[[Ports], _Fit]) -> None:
        self.blueprint, self._fit = blueprint, fit
        self._ports: Ports | None = None
        self._misfit: DlatoolError | None = None
        try:
            self._ports = blueprint.ports()
            self._fitted = fit(self._ports)
        except DlatoolError as misfit:
            if not blueprint.is_provisional:
                raise
            self._misfit = misfit

    def without_device(self) -> _Fit:
        if self._misfit:
            raise self._misfit
        self.blueprint.verify()
        return self._fitted

    def open(self, stack: contextlib.ExitStack, turn: Turn = ANY_TIME) -> tuple[Runner, _Fit]:
        try:
            runner = stack.enter_context(open_runner([self.blueprint], turn))
        except DlatoolError:
            if self._misfit and self._ports:
                raise self._misfit from None
            raise
        if runner.ports != self._ports:
            return runner, self._fit(runner.ports)
        if self._misfit:
            raise self._misfit
        return runner, self._fitted


def paths_of(reads: Iterable[NamedFile]) -> list[str]:
    return [path for named in reads for path in named.paths]


def check_present(reads: Iterable[NamedFile]) -> None:
    """Without opening them, which would use up a pipe."""
    for named in reads:
        if not any(map(os.path.exists, named.paths)):
            with reporting("read", named.paths[-1]):
                os.stat(named.paths[-1])
