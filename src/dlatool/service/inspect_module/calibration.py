"""`dlatool inspect-module` for a calibration cache."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from dlatool import messages
from dlatool.files.reading import check_size
from dlatool.files.text import decode_text
from dlatool.formats.calibration import MAX_FILE_BYTES, header_of
from dlatool.tensors.scales import parse_cache

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30


@dataclass(frozen=True, slots=True)
class Scale:
    name: str
    scale: float
    range: float  # the largest magnitude that int8 then holds


@dataclass(frozen=True, slots=True)
class CalibrationReport:
    path: str
    kind: Literal["calibration"]
    size_bytes: int
    sha256: str
    header: str | None
    scales: list[Scale]


def inspect_calibration(path: str, data: bytes) -> CalibrationReport:
    check_size(path, len(data), MAX_FILE_BYTES)
    scales = [Scale(name, scale, 127 * scale) for name, scale in parse_cache(path, data).items()]
    if odd := [each.name for each in scales if not _SMALLEST_SCALE <= each.scale <= _LARGEST_SCALE]:
        messages.warn(
            f"{path} has no usable scale for {messages.quoted(odd)}: it may be cut short, or "
            "calibrated on blank data"
        )
    digest = hashlib.sha256(data).hexdigest()
    return CalibrationReport(
        path, "calibration", len(data), digest, header_of(decode_text(data)), scales
    )
