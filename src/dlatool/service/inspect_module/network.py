"""`dlatool inspect-module` for an ONNX model: whether it will fit a DLA."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dlatool.networks.graph import Graph, Node
from dlatool.networks.input_shapes import GivenShape
from dlatool.networks.operators import multiply_adds
from dlatool.networks.partition import Partition, partition
from dlatool.networks.reading import Network, read_network
from dlatool.networks.rules import memory
from dlatool.networks.rules.rule import DLA, REFUSED, RISKY, Finding
from dlatool.networks.rules.support import DYNAMIC_BATCH, UNTRANSLATABLE, as_reported, judge
from dlatool.networks.target import DlaTarget, choose_target
from dlatool.reports import Checked, ShortRepr, optional
from dlatool.service import suggestions


@dataclass(frozen=True, slots=True)
class NetworkTensor:
    name: str
    shape: tuple[int, ...] | None
    dtype: str | None


@dataclass(frozen=True, slots=True)
class NodeVerdict:
    name: str
    op: str
    verdict: str
    reason: str | None
    remedy: str | None
    rewritten_as: str | None
    cause: str | None
    advice: str | None  # for one who mends it by hand
    source: str | None  # of the rule
    multiply_adds: int | None


@dataclass(frozen=True, slots=True)
class Problem:
    """All the nodes that have one cause and one remedy. A whole model's has none."""

    cause: str
    verdict: str
    remedy: str | None
    nodes: list[str]
    reason: str  # the first node's
    advice: str
    source: str
    ops: list[str]
    other_reasons: list[str]
    rewritten_as: str | None  # the first node


@dataclass(frozen=True, slots=True)
class NetworkReport(Checked, ShortRepr):
    path: str
    kind: Literal["onnx"]
    size_bytes: int
    sha256: str
    opset: int
    target: str
    jetpack: int
    fits: str
    risks_left: int  # in what trtexec would be given
    multiply_adds: int | None
    built_multiply_adds: int | None  # once it is rewritten
    dla_share: float | None
    cut: list[str]
    inputs: list[NetworkTensor]
    outputs: list[NetworkTensor]
    problems: list[Problem]
    nodes: list[NodeVerdict]
    next_command: str | None
    passed: bool | None = optional()


def inspect_network(
    path: str, data: bytes, shapes: Sequence[GivenShape], target: DlaTarget, require_fit: bool
) -> NetworkReport:
    network = read_network(path, data, shapes)
    graph, divided = network.graph, partition(network.graph, target)
    fits, nodes = divided.fits, verdicts_of(network, divided)
    return NetworkReport(
        path=path,
        kind="onnx",
        size_bytes=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        opset=graph.opset,
        target=target.chip,
        jetpack=target.jetpack,
        fits=fits,
        risks_left=_risks_left(divided),
        multiply_adds=divided.multiply_adds,
        built_multiply_adds=None if fits == "no" else divided.built_multiply_adds,
        dla_share=divided.dla_share,
        cut=[] if fits == "no" else divided.cut,
        inputs=_tensors(graph, graph.inputs),
        outputs=_tensors(graph, graph.outputs),
        problems=problems_of(nodes, divided),
        nodes=nodes,
        next_command=None if fits == "no" else _build_command(path, shapes, target),
        passed=fits in ("as_is", "rewritten") if require_fit else None,
    )


def verdicts_of(network: Network, divided: Partition) -> list[NodeVerdict]:
    graph, target, patterns = network.graph, divided.target, divided.patterns()

    def verdict(node: Node, remedy: str | None) -> NodeVerdict:
        finding = judge(graph, node, target)
        if finding is None and set(node.reads) & set(network.dynamic_batches):
            finding = DYNAMIC_BATCH
        finding = finding and as_reported(finding, node, target)
        if node in divided.untranslatable:
            finding = Finding(REFUSED, divided.untranslatable[node], UNTRANSLATABLE)
        pattern = patterns.get(node) if remedy == "rewrite" else None
        return NodeVerdict(
            name=node.name,
            op=node.op,
            verdict=finding.verdict if finding else DLA,
            reason=finding.reason if finding else None,
            remedy=remedy,
            rewritten_as=pattern.name if pattern else None,
            cause=finding.rule.cause if finding else None,
            advice=finding.rule.advice if finding else None,
            source=finding.rule.source if finding else None,
            multiply_adds=multiply_adds(graph, node),
        )

    return [verdict(*pair) for pair in divided.remedies().items()]


def problems_of(nodes: Sequence[NodeVerdict], divided: Partition) -> list[Problem]:
    """Those that nothing mends come first."""
    groups: dict[tuple[str, str, str | None], list[NodeVerdict]] = {}
    for node in (each for each in nodes if each.cause):
        # What is folded or cut off needs no attention, whichever its operator.
        cause = node.cause if node.remedy in ("fold", "cut") else f"{node.op}: {node.cause}"
        groups.setdefault((cause or "", node.verdict, node.remedy), []).append(node)
    problems = [
        Problem(
            each.cause,
            each.verdict,
            None,
            [],
            each.reason,
            each.advice,
            memory.SOURCE,
            [],
            [],
            None,
        )
        for each in divided.shortages
    ]
    problems += [_problem(cause, members) for (cause, _, _), members in groups.items()]
    order = (None, "cut", "rewrite", "fold")
    return sorted(problems, key=lambda each: (order.index(each.remedy), each.verdict != REFUSED))


def _problem(cause: str, members: Sequence[NodeVerdict]) -> Problem:
    first = members[0]
    reason, *other_reasons = dict.fromkeys(each.reason or "" for each in members)
    return Problem(
        cause=cause,
        verdict=first.verdict,
        remedy=first.remedy,
        nodes=[each.name for each in members],
        reason=reason,
        advice=first.advice or "",
        source=first.source or "",
        ops=list(dict.fromkeys(each.op for each in members)),
        other_reasons=other_reasons,
        rewritten_as=first.rewritten_as,
    )


def _risks_left(divided: Partition) -> int:
    findings = filter(None, (judge(divided.graph, node, divided.target) for node in divided.on_dla))
    verdicts = [each.verdict for each in findings] + [each.verdict for each in divided.shortages]
    return verdicts.count(RISKY)


def _tensors(graph: Graph, names: Sequence[str]) -> list[NetworkTensor]:
    return [NetworkTensor(name, graph.shape(name), graph.dtype(name)) for name in names]


def _build_command(path: str, shapes: Sequence[GivenShape], target: DlaTarget) -> str:
    options: dict[str, Any] = {"output": "out/", "shape": shapes}
    if target != choose_target(None, None):
        options |= {"target": target.chip, "jetpack": target.jetpack}
    return suggestions.build_command(path, options)
