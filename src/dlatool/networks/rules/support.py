"""Holding a node, or a whole model, to the rules."""

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import does_nothing
from dlatool.networks.rules.arithmetic import ARITHMETIC_RULES
from dlatool.networks.rules.general import COMPUTED, GENERAL, OPERATORS
from dlatool.networks.rules.movement import MOVEMENT
from dlatool.networks.rules.rule import INFERRED, LOGS, REFUSED, RISKY, Finding, NodeContext, Rule
from dlatool.networks.rules.windows import WINDOWS
from dlatool.networks.target import DlaTarget

_FOLD = "Fold constants before building."
_FOLDABLE = (
    Rule(
        ("Constant", "Identity", "Dropout", "Cast"),
        "does nothing",
        RISKY,
        INFERRED,
        _FOLD,
        lambda context: (
            (context.node.op == "Constant" or does_nothing(context.graph, context.node))
            and "it computes nothing, and a layer that is left of it ends the build"
        ),
    ),
    Rule(
        (),
        "constant result",
        REFUSED,
        LOGS,
        _FOLD,
        lambda context: (
            context.graph.is_folded(context.node)
            and "its result is constant, but TensorRT checks layers before it folds them"
        ),
    ),
)
# For the nodes that read such an input. By then the graph itself has a batch of 1.
DYNAMIC_BATCH = Finding(
    RISKY,
    "the batch is dynamic: trtexec takes it as 1, and an older TensorRT refused it",
    Rule((), "dynamic batch", RISKY, LOGS, "Give --shape, or export a fixed batch.", bool),
)
UNTRANSLATABLE = Rule(
    QUANTISERS,
    "quantisation",
    REFUSED,
    "NVIDIA/Deep-Learning-Accelerator-SW, qdq-translator",
    "Quantise it to symmetric int8, or build the float model with --int8.",
    bool,
)
# Refusals come first.
_OF_OPERATORS = sorted((*WINDOWS, *ARITHMETIC_RULES, *MOVEMENT), key=lambda r: r.verdict != REFUSED)
RULES = (*_FOLDABLE, *GENERAL, *_OF_OPERATORS)


def judge(graph: Graph, node: Node, target: DlaTarget) -> Finding | None:
    """By the first rule that it breaks."""
    if node.op in QUANTISERS and target.is_strongly_typed and graph.is_folded(node):
        return None
    context = NodeContext(graph, node, target)
    for rule in RULES:
        if (not rule.ops or node.op in rule.ops) and (reason := rule.broken(context)):
            return Finding(rule.verdict, str(reason), rule)
    return None


def as_reported(finding: Finding, node: Node, target: DlaTarget) -> Finding:
    """A build of TensorRT 11 has taken attention and RMSNorm, so its operators are not known."""
    is_about_operator = (
        finding.rule in OPERATORS
        or (finding.rule is COMPUTED and node.op == "MatMul")
        # An RMSNorm that is written out divides every channel by one plane.
        or finding.rule.cause == "broadcast"
    )
    if not target.release.has_unlisted_operators or not is_about_operator:
        return finding
    return finding._replace(
        verdict=RISKY, reason=f"{finding.reason}, unless TensorRT 11 added that"
    )
