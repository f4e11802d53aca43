"""Options that several commands share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from dlatool import messages
from dlatool.cli import values

FORMATS = ("table", "json", "yaml")
BACKENDS = ("auto", "dla", "cpu", "gpu")
NVDLA_CONFIGS = (
    "nv_full",
    "nv_large",
    "nv_small",
    "nv_small_256",
    "nv_medium_512",
    "nv_medium_1024_full",
)

_Record = TypeVar("_Record")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def record(kind: Callable[..., _Record], params: Mapping[str, Any], **parts: Any) -> _Record:
    """Build a request from the options that have its fields' names, and from `parts`."""
    given = {name: params[name] for name in kind.__annotations__ if params.get(name) is not None}
    return kind(**(given | parts))


def subject_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that requests to `run` and to `bench` have in common."""
    from dlatool.service import requests

    return {
        "where": record(requests.BackendOptions, params),
        "inputs": record(requests.InputOptions, params),
        "launch": record(requests.KernelOptions, params),
    }


def _on_verbose(_context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    # Never off: a suite's cases are parsed as commands too, after `test -v` has been.
    if verbose:
        messages.set_verbose(True)


common = together(
    click.option(
        "--format",
        "output_format",
        type=click.Choice(FORMATS),
        help="How to print the report. [default: table]",
    ),
    click.option(
        "-v",
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_on_verbose,
        help="Log library paths and native calls.",
    ),
)

calib = click.option(
    "--calib",
    type=values.PATH,
    metavar="FILE",
    help="Take int8 scales from this calibration cache.",
)

nvdla_config = click.option(
    "--nvdla-config",
    type=click.Choice(NVDLA_CONFIGS),
    metavar="NAME",
    help="The open NVDLA that the loadable is for, if not nv_full, nv_large or nv_small: "
    "nv_small_256, nv_medium_512 or nv_medium_1024_full.",
)

inputs = together(
    click.option(
        "-i",
        "--input",
        type=values.PATH,
        multiple=True,
        metavar="[NAME=]FILE",
        help="A .npy, .npz, image, folder of images or raw buffer. Repeat it for several inputs.",
    ),
    calib,
    click.option(
        "--scale",
        multiple=True,
        metavar="[NAME=]VALUE",
        help="An int8 tensor's scale; without NAME, the input's. Wins over --calib.",
    ),
    click.option(
        "--layout",
        type=click.Choice(["nchw", "nhwc"], case_sensitive=False),
        help="The order of an input array's axes, where its shape fits both.",
    ),
    click.option("--mean", type=values.MEANS, help="Subtract this from images' pixels."),
    click.option("--std", type=values.DIVISORS, help="Then divide the pixels by this."),
    click.option(
        "--bgr",
        is_flag=True,
        help="Order colours blue, green, red. --mean and --std follow that order.",
    ),
    click.option("--resize", is_flag=True, help="Scale images to the input's size (bilinear)."),
)

backend = together(
    click.option(
        "--backend",
        type=click.Choice(BACKENDS),
        envvar="DLATOOL_BACKEND",
        help="Where to run. auto is dla on a Jetson, and the cpu emulator elsewhere; "
        "gpu is the same emulator, much faster. "
        "[default: $DLATOOL_BACKEND or auto]",
    ),
    click.option("--device", type=values.count(0, 1023), help="The CUDA device. [default: 0]"),
    click.option(
        "--timeout",
        type=values.POSITIVE_DURATION,
        help="Exit 6 if one run takes longer. [default: 10s; none for the cpu emulator]",
    ),
    nvdla_config,
    click.option(
        "--allocator",
        type=click.Choice(["plain", "pool"]),
        help="How to get GPU memory; pool is stream-ordered. [default: plain]",
    ),
)

kernel = together(
    click.option("--kernel", metavar="NAME", help="The kernel to launch, if the file has several."),
    click.option(
        "--arg",
        multiple=True,
        metavar="SPEC",
        help="One for each of a kernel's parameters: in=FILE.npy, inout=FILE.npy, "
        "out=float32:1024x3, or a scalar such as int32=1024.",
    ),
    click.option(
        "--grid",
        type=values.EXTENT,
        help="Blocks to launch. [default: a thread for each element of the largest array]",
    ),
    click.option("--block", type=values.EXTENT, help="Threads in a block. [default: up to 256]"),
    click.option(
        "--shared-bytes", type=values.count(0), help="Dynamic shared memory for each block."
    ),
    click.option(
        "-I",
        "--include",
        multiple=True,
        type=values.SEARCH_FOLDER,
        help="Look for a source's headers here.",
    ),
    click.option(
        "-D", "--define", multiple=True, type=values.MACRO, help="Define a macro for a source."
    ),
)

sysroot = click.option(
    "--sysroot",
    type=values.PATH,
    metavar="DIR",
    help="Read the board's files under DIR, such as a mounted host.",
)
