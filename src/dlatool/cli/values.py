"""The kinds of value that options take."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import click

from dlatool import units
from dlatool.errors import UsageError

STATISTICS = ("min", "median", "mean", "p90", "p95", "p99", "max")

_LEAST_DIVISOR = 1e-15
_UNBOUNDED = 1 << 40


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A value that a function makes from text, raising UsageError if it cannot."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except (UsageError, ValueError) as error:
            self.fail(str(error), param, ctx)


def count(least: int, most: int = _UNBOUNDED) -> Parsed:
    return Parsed("N", lambda text: _whole(text, least, most))


def real(name: str, least: float, most: float = math.inf) -> Parsed:
    def parse(text: str) -> float:
        if not least <= (number := _finite(text)) <= most:
            raise UsageError(f"'{text}' is not {_range(least, most)}")
        return number

    return Parsed(name, parse)


def _whole(text: str, least: int, most: int = _UNBOUNDED) -> int:
    if not text.strip().isdecimal() or not least <= int(text) <= most:
        raise UsageError(f"'{text}' is not a whole number, {_range(least, most)}")
    return int(text)


def _range(least: float, most: float) -> str:
    return f"{least:g} or more" if most >= _UNBOUNDED else f"from {least:g} to {most:,}"


def _finite(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise UsageError(f"'{text}' is not a number")


def _positive_duration(text: str) -> float:
    if not (seconds := units.parse_duration(text)):
        raise UsageError("it must be longer than zero")
    return seconds


def _numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(_finite(part) for part in text.split(","))
    if max(map(abs, numbers)) > 1 / _LEAST_DIVISOR:
        raise UsageError("it is far outside the range of any pixel")
    return numbers


def _divisors(text: str) -> tuple[float, ...]:
    if min(map(abs, numbers := _numbers(text))) < _LEAST_DIVISOR:
        raise UsageError("pixels cannot be divided by zero")
    return numbers


def _accuracy(text: str) -> float:
    if (share := units.parse_share(text)) > 1:
        raise UsageError("no accuracy is above 100%")
    return share


def _regression(text: str) -> float:
    # "1" could be 1% or 100%, and the second would let almost anything pass.
    if not text.strip().endswith("%") and _finite(text) >= 1:
        raise UsageError(f"'{text}' is ambiguous; write {text}%")
    return units.parse_share(text)


def _extent(text: str) -> tuple[int, ...]:
    parts = text.replace("x", ",").split(",")
    if len(parts) > 3:
        raise UsageError("it has at most three dimensions")
    return tuple(_whole(part, 1) for part in parts)


def _latency_limit(text: str) -> tuple[str, float]:
    statistic, equals, limit = text.replace("p50=", "median=").partition("=")
    if not equals or statistic not in STATISTICS:
        raise UsageError(f"write it as p99=5ms, with one of {', '.join(STATISTICS)}")
    return statistic, _positive_duration(limit)


def _not_empty(text: str) -> str:
    if not text:
        raise UsageError("it is empty; is a variable unset?")
    return text


def _after_a_flag(text: str) -> str:
    """As a compiler reads what follows -I, which may be -I=DIR."""
    return _not_empty(text.strip().removeprefix("=").strip())


def _shard(text: str) -> tuple[int, int]:
    index, slash, total = text.partition("/")
    if not slash:
        raise UsageError("write it as 1/4, counting from 1")
    return _whole(index, 1, _whole(total, 1)), int(total)


# The services check files, so that a missing one is exit 3 and not click's exit 2.
PATH = Parsed("PATH", _not_empty)
SEARCH_FOLDER = Parsed("DIR", _after_a_flag)
MACRO = Parsed("NAME[=VALUE]", _after_a_flag)
DURATION = Parsed("TIME", units.parse_duration)
POSITIVE_DURATION = Parsed("TIME", _positive_duration)
MEANS = Parsed("M[,M,M]", _numbers)
DIVISORS = Parsed("S[,S,S]", _divisors)
ACCURACY = Parsed("SHARE", _accuracy)
REGRESSION = Parsed("SHARE", _regression)
EXTENT = Parsed("X[,Y,Z]", _extent)
LATENCY_LIMIT = Parsed("STATISTIC=TIME", _latency_limit)
SHARD = Parsed("I/N", _shard)
CORE = count(0, 1023)
CORE_OR_ALL = Parsed("N|all", lambda text: text if text == "all" else _whole(text, 0, 1023))
