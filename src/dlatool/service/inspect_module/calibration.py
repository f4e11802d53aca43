"""`dlatool inspect-module` for a calibration cache."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from dlatool import messages
from dlatool.files.reading import check_size
from dlatool.files.text import decode_text
from dlatool.formats.calibration import MAX_FILE_BYTES, header_of
from dlatool.reports import ShortRepr
from dlatool.tensors.scales import parse_cache

_SMALLEST_SCALE = 1e-30
_LARGEST_SCALE = 1e30


@dataclass(frozen=True, slots=True)
class Scale:
    """Gives one tensor's int8 scale."""

    name: str
    scale: float
    range: float  # the largest magnitude that int8 then holds


@dataclass(frozen=True, slots=True)
class CalibrationReport(ShortRepr):
    """Reports the scales in a calibration file."""

    path: str
    kind: Literal["calibration"]
    size_bytes: int
    sha256: str
    header: str | None
    scales: list[Scale]


def inspect_calibration(path: str, data: bytes) -> CalibrationReport:
    check_size(path, len(data), MAX_FILE_BYTES)
    scales = [Scale(name, scale, 127 * scale) for name, scale in parse_cache(path, data).items()]
    unusable = [row.name for row in scales if not _SMALLEST_SCALE <= row.scale <= _LARGEST_SCALE]
    if unusable:
        messages.warn(
            f"{path} has no usable scale for {messages.quoted(unusable)}: "
            "the file may be cut short, or "
            "calibrated on blank data"
        )
    digest = hashlib.sha256(data).hexdigest()
    return CalibrationReport(
        path, "calibration", len(data), digest, header_of(decode_text(data)), scales
    )
