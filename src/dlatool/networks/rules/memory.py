"""Whether a DLA's memory pools hold a network, in fp16."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.networks.graph import Graph, Node
from dlatool.networks.rules.rule import REFUSED, RISKY
from dlatool.units import format_bytes

SOURCE = "TensorRT 8.5 Developer Guide, and NvInfer.h"
_FP16_BYTES = 2
_MAX_INTERNAL_BYTES = 1 << 30
_DEFAULT_WEIGHT_POOL_BYTES = 512 << 20
_SHRINK = "Use a smaller batch or input, or int8."


class Shortage(NamedTuple):
    verdict: str
    cause: str
    reason: str
    advice: str


def shortages(graph: Graph, nodes: Sequence[Node]) -> list[Shortage]:
    last_reads = {name: at for at, node in enumerate(nodes) for name in node.reads}
    changes, total = [0] * (len(nodes) + 1), 0
    for at, node in enumerate(nodes):
        for name in (name for name in node.writes if name in last_reads):
            total += (size := _FP16_BYTES * graph.elements(name))
            changes[at] += size
            changes[last_reads[name] + 1] -= size
    peak, limit = max(itertools.accumulate(changes)), format_bytes(_MAX_INTERNAL_BYTES)
    found = []
    if peak >= _MAX_INTERNAL_BYTES:
        reason = f"its internal tensors take {format_bytes(peak)} at once; the limit is {limit}"
        found.append(Shortage(REFUSED, "internal tensors", reason, _SHRINK))
    elif total >= _MAX_INTERNAL_BYTES:
        reason = (
            f"its internal tensors total {format_bytes(total)}, and fit in {limit} only if "
            "their memory is reused"
        )
        found.append(Shortage(RISKY, "internal tensors", reason, _SHRINK))
    weights = _FP16_BYTES * sum(
        graph.elements(name) for name in last_reads if name in graph.constants
    )
    if weights > _DEFAULT_WEIGHT_POOL_BYTES:
        reason = (
            f"its weights take {format_bytes(weights)}; the default pool has "
            f"{format_bytes(_DEFAULT_WEIGHT_POOL_BYTES)}"
        )
        # TensorRT takes only a power of two.
        pool = f"dlaGlobalDRAM:{1 << (weights >> 20).bit_length()}M"
        advice = f"Use --int8, or give `dlatool build` -Xtrtexec --memPoolSize={pool}"
        found.append(Shortage(RISKY, "weights", reason, advice))
    return found
