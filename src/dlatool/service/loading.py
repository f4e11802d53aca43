"""The first steps of every command that runs a loadable."""

import contextlib
from collections.abc import Iterable

from dlatool import messages
from dlatool.backends.select import Target, resolve_backend
from dlatool.backends.session import Session
from dlatool.service.requests import BackendOptions, InputOptions
from dlatool.tensors.feeds import Feed, open_feeds
from dlatool.tensors.preprocessing import Preprocessing


def choose_target(options: BackendOptions, every_layer: bool = False) -> Target:
    backend = resolve_backend(options.backend)
    if options.backend == "auto" and backend == "cpu":
        messages.note("this machine has no DLA; using the cpu backend, an emulator")
    return Target(
        backend, options.core, options.device, options.timeout, options.nvdla_config, every_layer
    )


def feeds_for(
    session: Session, options: InputOptions, scales: dict[str, float], stack: contextlib.ExitStack
) -> list[Feed]:
    preprocessing = Preprocessing(options.mean, options.std, options.bgr, options.resize)
    return open_feeds(session.inputs, options.input, scales, options.layout, preprocessing, stack)


def files_named(arguments: Iterable[str | None]) -> list[str]:
    """Every path that [NAME=]FILE arguments can mean, for outputs to stay clear of."""
    return [
        argument[start:]
        for argument in arguments
        if argument
        for start in (0, *(at + 1 for at, char in enumerate(argument) if char == "="))
    ]
