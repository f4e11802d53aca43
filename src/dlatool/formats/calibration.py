"""Calibration files: TensorRT's cache, ONNX Runtime's tables, and the open NVDLA compiler's."""

import json
import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping

from dlatool.formats.binary import FormatError

MAX_FILE_BYTES = 16 << 20

# Some exporters write a version such as 8XXX.
_TENSORRT = r"TRT-[\w.]+-\w+"
_HEADER = re.compile(rf"{_TENSORRT}|\d+")
_HEX = re.compile(r"(0x)?[0-9a-f]{1,8}", re.IGNORECASE)
_RANGE = re.compile(r"[-+]?(\d+(\.\d*)?(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_HINT = "Give the cache that TensorRT wrote, or make one with `dlatool calibrate`."


def parse_calibration(text: str) -> dict[str, float]:
    """Read the scales by tensor name. They are not validated here, as most are never used."""
    if text.lstrip().startswith("{"):
        scales = _unique(_json_entries(text))
    elif is_range_table(text):
        scales = _unique(_range_entries(text))
    else:
        scales = _unique(_cache_entries(text))
    if not scales:
        raise FormatError("the file holds no scales", _HINT)
    return scales


def header_of(text: str) -> str | None:
    """Return the header line of a TensorRT cache, if the text has one."""
    first = text.lstrip().partition("\n")[0].strip()
    return first if _HEADER.fullmatch(first) else None


def is_calibration(text: str) -> bool:
    """Tell whether the text starts like a calibration file of any supported kind."""
    entry = r"(\d+\s+)?.+: ?[0-9a-f]{8}\s"
    table = r'\{[^}]*"(scale|max|TensorsData)"'
    return bool(re.match(rf"\s*({_TENSORRT}|{entry}|{table})", text, re.IGNORECASE))


def is_range_table(text: str) -> bool:
    """Tell whether the text starts like ONNX Runtime's table: 'NAME RANGE', with no header."""
    first = text.lstrip().partition("\n")[0].strip()
    return not first.startswith("{") and _range_entry(first) is not None


def parse_ends(text: str) -> dict[str, tuple[float, float]]:
    """Read the lowest and highest value of each tensor from ONNX Runtime's calibration.json."""
    return {name: _ends_of(name, entry) for name, entry in _json_table(text)}


def is_table_of(scales: Mapping[str, float], ends: Mapping[str, tuple[float, float]]) -> bool:
    """Tell whether ONNX Runtime computed these scales from these lowest and highest values."""
    return scales.keys() == ends.keys() and all(
        math.isclose(127 * scales[name], max(ends[name]), rel_tol=1e-5) for name in scales
    )


def scale_spanning(low: float, high: float) -> float:
    """Return the symmetric int8 scale that covers `low` to `high`."""
    return max(abs(low), abs(high)) / 127


def cache_text(scales: Mapping[str, float], tensorrt: int) -> str:
    """Write scales as a TensorRT calibration cache.

    The header always says EntropyCalibration2, because a DLA build accepts no other.
    """
    entries = (f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items())
    return "".join((f"TRT-{tensorrt}-EntropyCalibration2\n", *entries))


def can_hold(name: str) -> bool:
    """Tell whether a cache can store this name. It has one line for each, and no quoting."""
    return name.splitlines() == [name.strip()] and "\0" not in name


def _unique(entries: Iterable[tuple[str, float]]) -> dict[str, float]:
    scales: dict[str, float] = {}
    for name, scale in entries:
        if name in scales and scales[name] != scale:
            raise FormatError(
                f"'{name}' has two scales, {scales[name]:g} and {scale:g}", "Remove one of them."
            )
        scales[name] = scale
    return scales


def _cache_entries(text: str) -> Iterator[tuple[str, float]]:
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.strip()
        if not line or _HEADER.fullmatch(line):
            continue
        # Names may hold colons, and the bits never do.
        name, colon, bits = (part.strip() for part in line.rpartition(":"))
        if not colon or not _HEX.fullmatch(bits):
            raise FormatError(f"line {number} is not 'NAME: HEXADECIMAL': {line[:60]}", _HINT)
        (scale,) = struct.unpack(">f", int(bits, 16).to_bytes(4, "big"))
        yield name, scale


def _range_entry(line: str) -> tuple[str, float] | None:
    """Names may hold spaces and colons. In a cache, a colon comes just before the number."""
    name, _, number = line.replace("\t", " ").rpartition(" ")
    name = name.strip()
    if not name or name.endswith(":") or not _RANGE.fullmatch(number):
        return None
    return name, float(number) / 127


def _range_entries(text: str) -> Iterator[tuple[str, float]]:
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.strip()
        if not line:
            continue
        entry = _range_entry(line)
        if entry is None:
            raise FormatError(f"line {number} is not 'NAME RANGE': {line[:60]}", _HINT)
        yield entry


class _Pairs(list[tuple[str, object]]):
    """A JSON object as written, so that a repeated name is not silently dropped."""


def _json_table(text: str) -> _Pairs:
    try:
        table = json.loads(text, object_pairs_hook=_Pairs, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the file is not valid JSON: {error}", _HINT) from error
    # ONNX Runtime wraps its table, and each number in it, in an object that names a class.
    table = _unwrap(table)
    if not isinstance(table, _Pairs):
        raise FormatError("the JSON is not a table of tensors", _HINT)
    return table


def _unwrap(value: object) -> object:
    if isinstance(value, _Pairs) and "CLS" in dict(value):
        return dict(value).get("data", value)
    return value


def _json_entries(text: str) -> Iterator[tuple[str, float]]:
    for name, entry in _json_table(text):
        fields = dict(entry) if isinstance(entry, _Pairs) else {"scale": entry}
        if "highest" in fields or type(entry) is list:
            yield name, scale_spanning(*_ends_of(name, entry))
        else:
            yield name, _json_scale(name, fields)


def _ends_of(name: str, entry: object) -> tuple[float, float]:
    """Older releases of ONNX Runtime write a list of the two."""
    if isinstance(entry, _Pairs):
        entry = [_unwrap(dict(entry).get(end)) for end in ("lowest", "highest")]
    match entry:
        case [float(low), float(high)] | [[float(low)], [float(high)]]:
            return low, high
    raise FormatError(f"the entry for '{name}' has no lowest and highest value", _HINT)


def _json_scale(name: str, entry: dict[str, object]) -> float:
    scale = entry.get("scale")
    low = entry.get("min")
    high = entry.get("max")
    if entry.get("offset"):
        # The DLA has no zero point, so such an entry is unusable, but only if it is needed.
        return math.nan
    if isinstance(scale, float):
        return scale
    if scale is None and isinstance(low, float) and isinstance(high, float):
        return scale_spanning(low, high)
    raise FormatError(f"the entry for '{name}' has no number as its \"scale\"", _HINT)
