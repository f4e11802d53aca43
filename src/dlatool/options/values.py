"""The kinds of value that options take. Nothing heavy is imported until a value needs it."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dlatool import units
from dlatool.errors import UsageError

STATISTICS = ("min", "median", "mean", "p90", "p95", "p99", "max")
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
ALL_CORES = "all"
_BRIEF_SWITCHES = {"1": True, "t": True, "y": True, "0": False, "f": False, "n": False}
_MIN_DIVISOR = 1e-15
_UNBOUNDED = 1 << 40


class ValueType(NamedTuple):
    placeholder: str
    parse: Callable[[str], Any]  # raises UsageError or ValueError
    choices: tuple[str, ...] = ()
    is_path: bool = False
    unit: str = ""  # of a plain number from Python
    is_list: bool = False  # one text gives several values
    escape: Callable[[str], str] = str  # keeps a mapping's value from being taken for a list
    joins_numbers: bool = False  # a list of whole numbers is one value, though there may be many


def choice(*words: str, convert: Callable[[str], Any] = str, any_case: bool = False) -> ValueType:
    def parse(text: str) -> Any:
        if (word := text.lower() if any_case else text) not in words:
            raise UsageError(f"'{text}' is not one of {', '.join(map(repr, words))}")
        return convert(word)

    return ValueType(f"[{'|'.join(words)}]", parse, words)


def count(least: int, most: int = _UNBOUNDED, placeholder: str = "N") -> ValueType:
    return ValueType(placeholder, lambda text: _whole(text, least, most))


def real(placeholder: str, least: float, most: float = math.inf) -> ValueType:
    def parse(text: str) -> float:
        if not least <= (number := _finite(text)) <= most:
            raise UsageError(f"'{text}' is not {_range(least, most)}")
        return number

    return ValueType(placeholder, parse)


def path(placeholder: str) -> ValueType:
    # The services check files, so that a missing one is exit 3 and not exit 2.
    return ValueType(placeholder, _not_empty, is_path=True)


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
    if max(map(abs, numbers)) > 1 / _MIN_DIVISOR:
        raise UsageError("it is far outside the range of any pixel")
    return numbers


def _divisors(text: str) -> tuple[float, ...]:
    if min(map(abs, numbers := _numbers(text))) < _MIN_DIVISOR:
        raise UsageError("pixels cannot be divided by zero")
    return numbers


def _accuracy(text: str) -> float:
    if (share := units.parse_share(text)) > 1:
        raise UsageError("no accuracy is above 100%")
    return share


def _crop(text: str) -> float:
    if not 0 < (share := units.parse_share(text) if "%" in text else _finite(text)) <= 1:
        raise UsageError("it is the share of the shorter side that is kept, such as 0.875")
    return share


def _share(text: str) -> float:
    if (share := _regression(text)) > 1:
        raise UsageError("no share is above 100%")
    return share


def _tolerance(text: str) -> tuple[str | None, float]:
    name, equals, number = text.rpartition("=")
    return name if equals else None, real("X", 0).parse(number)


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


def _shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    # trtexec writes NAME:SHAPE.
    found = re.fullmatch(r"(?:(.+)[=:])?[\[(]?(\d+(?:(?:x|, ?)\d+)*),?[\])]?", text, re.DOTALL)
    if found is None:
        raise UsageError("write it as NAME=1x3x224x224")
    return found[1], tuple(_whole(part, 1) for part in re.split("x|, ?", found[2]))


def _latency_limit(text: str) -> tuple[str, float]:
    statistic, equals, limit = text.replace("p50=", "median=").partition("=")
    if not equals or statistic not in STATISTICS:
        raise UsageError(f"write it as p99=5ms, with one of {', '.join(STATISTICS)}")
    return statistic, _positive_duration(limit)


def _not_empty(text: str) -> str:
    if not text:
        raise UsageError("it is empty; is a variable unset?")
    return text


def after_a_flag(text: str) -> str:
    """As a compiler reads what follows -I, which may be -I=DIR."""
    return _not_empty(text.strip().removeprefix("=").strip())


def _shard(text: str) -> tuple[int, int]:
    index, slash, total = text.partition("/")
    if not slash:
        raise UsageError("write it as 1/4, counting from 1")
    return _whole(index, 1, _whole(total, 1)), int(total)


def _truth(text: str) -> bool:
    if (truth := (SWITCHES | _BRIEF_SWITCHES).get(text.strip().lower())) is None:
        raise UsageError(f"'{text}' is neither true nor false")
    return truth


def _names(text: str) -> list[str]:
    """Split at commas, as nvcc does, but not inside a demangled name's brackets."""
    if not text or not text.isprintable():
        raise UsageError("it is empty, or is not text")
    return [text] if "<" in text or "(" in text else [part for part in text.split(",") if part]


def _words(text: str) -> list[str]:
    return [word for part in _names(text) for word in part.split()]


def _named_file(text: str) -> object:
    from dlatool.tensors.names import NamedFile

    return NamedFile.parse(_not_empty(text))


def _scale(text: str) -> object:
    from dlatool.tensors.scales import ScaleArgument

    return ScaleArgument.parse(text)


FILE = path("FILE")
FOLDER = path("DIR")
NAMED_FILE = ValueType("[NAME=]FILE", _named_file, is_path=True)
SEARCH_FOLDER = ValueType("DIR", after_a_flag, is_path=True)
MACRO = ValueType("NAME[=VALUE]", after_a_flag)
TRUTH = ValueType("BOOL", _truth)
NAMES = ValueType("NAME", _names, is_list=True)
NAME_LIST = ValueType("NAME,...", lambda text: _not_empty(text).split(","), is_list=True)
TOOL_OPTIONS = ValueType("OPT", _words, is_list=True)
DURATION = ValueType("TIME", units.parse_duration, unit="s")
POSITIVE_DURATION = ValueType("TIME", _positive_duration, unit="s")
LATENCY_LIMIT = ValueType("STATISTIC=TIME", _latency_limit, unit="s")
WATTS = ValueType("WATTS", units.parse_watts, unit="W")
MEANS = ValueType("M[,M,M]", _numbers)
DIVISORS = ValueType("S[,S,S]", _divisors)
SCALE = ValueType("[NAME=]VALUE", _scale)
ACCURACY = ValueType("SHARE", _accuracy)
SHARE = ValueType("SHARE", _share)
TOLERANCE = ValueType("[NAME=]X", _tolerance)
REGRESSION = ValueType("SHARE", _regression)
EXTENT = ValueType("X[,Y,Z]", _extent)
SHAPE = ValueType("[NAME=]SHAPE", _shape, joins_numbers=True)
SHARD = ValueType("I/N", _shard)
CROP = ValueType("SHARE", _crop)
CORE_OR_ALL = ValueType("N|all", lambda text: text if text == ALL_CORES else _whole(text, 0, 1023))
