"""Questions about the driver and its GPUs that need no context."""

import ctypes
from functools import partial

from dlatool.errors import DlatoolError, UnavailableError
from dlatool.formats.arch import Arch
from dlatool.native import libraries
from dlatool.native.cuda import attributes
from dlatool.native.cuda.driver import started_driver
from dlatool.native.toolchain import toolkit
from dlatool.process.isolated import run_isolated

_QUERY_SECONDS = 60


def driver_version() -> tuple[int, int] | None:
    """The CUDA version that the driver supports, without starting it."""
    number = ctypes.c_int()
    try:
        status = libraries.load_driver().handle.cuDriverGetVersion(ctypes.byref(number))
    except DlatoolError:
        return None
    return None if status else split_version(number.value)


def linker_major() -> int | None:
    """The CUDA version to link with for this driver: its own, if that linker is installed."""
    version = driver_version()
    return version[0] if version and toolkit.find_library("nvjitlink", version[0]) else None


def split_version(number: int) -> tuple[int, int]:
    return number // 1000, number % 1000 // 10


def arch_of(ordinal: int) -> Arch:
    driver = started_driver()
    device = driver.call("cuDeviceGet", ordinal)
    major = driver.attribute(device, attributes.CAPABILITY_MAJOR)
    return Arch(10 * major + driver.attribute(device, attributes.CAPABILITY_MINOR))


def native_arch() -> Arch:
    """Ask for the first GPU's arch, in a child, since a started driver cannot be forked."""
    outcome = run_isolated(partial(arch_of, 0), _QUERY_SECONDS)
    if outcome.value is None:
        reason = outcome.error or f"the driver {outcome.death}"
        raise UnavailableError(
            f"--arch native needs a GPU: {reason}",
            "Name the arch instead, such as --arch orin.",
        )
    arch: Arch = outcome.value
    return arch
