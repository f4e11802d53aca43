"""What `run --layers` adds: the tensors that are most sensitive to int8, as bars."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dlatool.messages import counted
from dlatool.service.render.tables import Cell, Part, if_known, number, table, text
from dlatool.units import format_share

if TYPE_CHECKING:
    from dlatool.networks.quantisation.sensitivity import TensorSensitivity

_MAX_SHOWN = 15
_BAR_WIDTH = 24
# Less than this fills no bar, even if it is the worst.
_NOTABLE_SENSITIVITY = 0.001
_HEADERS = ["Tensor", "Its nodes", "Sensitivity to int8", ">Signal lost", ">SNR dB", ">Saturated"]


def sensitivity_bars(tensors: "Sequence[TensorSensitivity]", details: bool) -> list[Part]:
    """Show what the outputs lose when each tensor alone is rounded to int8, worst first."""
    finite = [tensor.harm for tensor in tensors if math.isfinite(tensor.harm)]
    full_bar = max([_NOTABLE_SENSITIVITY, *finite])
    shown = tensors if details else tensors[:_MAX_SHOWN]
    parts = [table(_HEADERS, [_row(tensor, full_bar) for tensor in shown])]
    hidden = len(tensors) - len(shown)
    if hidden:
        parts.append(text(f"--details shows {counted(hidden, 'more tensor')}.", "dim"))
    return parts


def _row(tensor: "TensorSensitivity", full_bar: float) -> list[Cell]:
    nodes = dict.fromkeys(filter(None, (tensor.node, *tensor.readers)))
    bar = "#" * math.ceil(_BAR_WIDTH * min(1, tensor.harm / full_bar))
    return [
        tensor.name,
        ", ".join(nodes),
        text(bar, "red"),
        number(tensor.harm, 2),
        number(tensor.snr_db, 3),
        if_known(format_share, tensor.saturated_share or None),
    ]
