"""Options and value types that several commands share."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from dlatool import messages
from dlatool.errors import UsageError

FORMATS = ("table", "json", "yaml")
BACKENDS = ("auto", "dla", "cpu")
NVDLA_CONFIGS = (
    "nv_full",
    "nv_large",
    "nv_small",
    "nv_small_256",
    "nv_medium_512",
    "nv_medium_1024_full",
)

# The services check files, so that a missing one is exit 3 and not click's exit 2.
PATH = click.Path(readable=False)

_Record = TypeVar("_Record")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A value that a function makes from text, raising UsageError or ValueError if it cannot."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self._parse(value)
        except UsageError as error:
            self.fail(error.message, param, ctx)
        except ValueError:
            self.fail(f"'{value}' is not of the form {self.name.upper()}", param, ctx)


def _duration(text: str) -> float:
    from dlatool.units import parse_duration

    return parse_duration(text)


def _positive_duration(text: str) -> float:
    if not (seconds := _duration(text)):
        raise UsageError("it must be longer than zero")
    return seconds


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise UsageError(f"'{text}' is not a finite number")
    return number


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(_finite(part) for part in text.split(","))


def _divisors(text: str) -> tuple[float, ...]:
    if 0 in (numbers := _numbers(text)):
        raise UsageError("pixels cannot be divided by zero")
    return numbers


def count(least: int, most: int = 1 << 40) -> Parsed:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == 1 << 40 else f"from {least} to {most:,}"
            raise UsageError(f"'{text}' is not a whole number, {bounds}")
        return int(text)

    return Parsed("N", parse)


POSITIVE_DURATION = Parsed("TIME", _positive_duration)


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
        callback=lambda _context, _option, verbose: messages.set_verbose(verbose),
        help="Log library paths and native calls.",
    ),
)

calib = click.option(
    "--calib", type=PATH, metavar="FILE", help="Take int8 scales from this calibration cache."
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
        type=PATH,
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
    click.option(
        "--mean", type=Parsed("M[,M,M]", _numbers), help="Subtract this from images' pixels."
    ),
    click.option(
        "--std", type=Parsed("S[,S,S]", _divisors), help="Then divide the pixels by this."
    ),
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
        help="Where to run. auto is dla on a Jetson, and the cpu emulator elsewhere. "
        "[default: $DLATOOL_BACKEND or auto]",
    ),
    click.option("--device", type=count(0, 1023), help="The CUDA device. [default: 0]"),
    click.option(
        "--timeout",
        type=POSITIVE_DURATION,
        help="Exit 6 if one run takes longer. [default: 10s; none for the cpu emulator]",
    ),
    nvdla_config,
)
