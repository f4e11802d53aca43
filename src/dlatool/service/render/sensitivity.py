"""The tensors that int8 harms most, as bars."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from dlatool.messages import counted
from dlatool.service.render.tables import number, table, text
from dlatool.units import format_share

if TYPE_CHECKING:
    from dlatool.networks.quantisation.sensitivity import TensorSensitivity

_MAX_SHOWN = 15
_BAR_WIDTH = 24
# Less than this fills no bar, even if it is the worst.
_NOTABLE_SENSITIVITY = 0.001


def sensitivity_bars(layers: "Sequence[TensorSensitivity]") -> list[RenderableType | None]:
    worst = max([_NOTABLE_SENSITIVITY, *(each.harm for each in layers if math.isfinite(each.harm))])
    rows = (
        [
            each.name,
            ",".join(dict.fromkeys(filter(None, (each.node, *each.readers)))),
            text("#" * math.ceil(_BAR_WIDTH * min(1, each.harm / worst)), "red"),
            number(each.harm, 2),
            number(each.snr_db, 3),
            format_share(each.saturated_share) if each.saturated_share else None,
        ]
        for each in layers[:_MAX_SHOWN]
    )
    hidden = len(layers) - _MAX_SHOWN
    return [
        table(
            [
                "Quantised alone",
                "Nodes beside it",
                "Signal lost",
                ">Harm",
                ">Own SNR dB",
                ">Saturated",
            ],
            rows,
        ),
        text(f"{counted(hidden, 'more tensor')} in --format json.", "dim") if hidden > 0 else None,
    ]
