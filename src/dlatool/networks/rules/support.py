"""Checks whether the DLA supports a node, by all the rules in order."""

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import does_nothing
from dlatool.networks.rules.arithmetic import ARITHMETIC_RULES, BROADCAST
from dlatool.networks.rules.general import (
    COMPUTED_OPERAND,
    GENERAL_RULES,
    MISSING_OPERATOR,
    QUANTISE_SYMMETRICALLY,
)
from dlatool.networks.rules.movement import MOVEMENT_RULES
from dlatool.networks.rules.rule import (
    INFERRED,
    LOGS,
    REFUSED,
    RISKY,
    Finding,
    NodeContext,
    Rule,
    always,
)
from dlatool.networks.rules.windows import WINDOW_RULES
from dlatool.networks.target import DlaTarget

_BUILD_REMOVES_IT = "No change is needed: `dlatool build` removes this node."


def _check_does_something(context: NodeContext) -> str | None:
    node = context.node
    if node.op == "Constant":
        return "A constant; build removes it"
    if does_nothing(context.graph, node):
        return f"This {node.op} changes nothing; build removes it"
    return None


def _check_depends_on_inputs(context: NodeContext) -> str | None:
    if context.graph.is_folded(context.node):
        return "Computes a constant; build replaces it with its result"
    return None


# trtexec would fail on these nodes, but `build` never gives them to it.
FOLDING_RULES = (
    Rule(
        ops=("Constant", "Identity", "Dropout", "Cast"),
        cause="does nothing",
        verdict=RISKY,
        source=INFERRED,
        limit="The node computes something. `build` removes Constant, Identity and the like, "
        "which can leave a layer that fails to compile.",
        advice=_BUILD_REMOVES_IT,
        check=_check_does_something,
    ),
    Rule(
        cause="constant result",
        verdict=REFUSED,
        source=LOGS,
        limit="The result depends on the model's inputs, since TensorRT checks layers before it "
        "folds constants. `build` folds them first.",
        advice=_BUILD_REMOVES_IT,
        check=_check_depends_on_inputs,
    ),
)
_OPERATOR_RULES = (*WINDOW_RULES, *ARITHMETIC_RULES, *MOVEMENT_RULES)
RULES = (
    *FOLDING_RULES,
    *GENERAL_RULES,
    # A refusal must not hide behind a risk.
    *sorted(_OPERATOR_RULES, key=lambda rule: rule.verdict != REFUSED),
)

# These two are not in RULES, since it takes more than the node to tell.
_DYNAMIC_BATCH = (
    "The batch size is dynamic: trtexec takes it as 1, but an older TensorRT refused it"
)
# For the nodes that read such an input. By then the graph itself has a batch of 1.
DYNAMIC_BATCH = Finding(
    RISKY,
    _DYNAMIC_BATCH,
    Rule(
        cause="dynamic batch",
        verdict=RISKY,
        source=LOGS,
        limit="The batch size is fixed. `build` fixes a dynamic one at 1, or as `--shape` says.",
        advice="Give --shape, or export the model with a fixed batch size.",
        check=always(_DYNAMIC_BATCH),
    ),
)
# For the nodes that `rewrites.quantisers.untranslatable` finds, which gives closer reasons.
UNTRANSLATABLE = Rule(
    ops=QUANTISERS,
    cause="quantisation",
    verdict=REFUSED,
    source="NVIDIA/Deep-Learning-Accelerator-SW, qdq-translator",
    limit="Before JetPack 7, an activation is int8 or uint8 with one constant scale, and is "
    "dequantised with that scale. On JetPack 7, weights are symmetric int8, or int32.",
    advice=QUANTISE_SYMMETRICALLY,
    check=always("The DLA has no equivalent of this quantisation"),
)


def check_support(graph: Graph, node: Node, target: DlaTarget) -> Finding | None:
    """Find the first rule that the node breaks, if any."""
    # A strongly typed TensorRT takes the Q/DQ nodes of weights as they are.
    if node.op in QUANTISERS and target.is_strongly_typed and graph.is_folded(node):
        return None
    context = NodeContext(graph, node, target)
    for rule in RULES:
        if not rule.applies_to(node.op):
            continue
        reason = rule.check(context)
        if reason:
            return Finding(rule.verdict, reason, rule)
    return None


def as_reported(finding: Finding, node: Node, target: DlaTarget) -> Finding:
    """Soften a refusal to a risk where the target may have more operators than are listed.

    TensorRT 11 has compiled attention and RMSNorm. Rewriting still goes by the refusal.
    """
    cause = finding.rule.cause
    is_attention = cause == COMPUTED_OPERAND and node.op == "MatMul"
    # An RMSNorm that is written out divides every channel by one plane, which is a broadcast.
    may_be_new = is_attention or cause in (MISSING_OPERATOR, BROADCAST)
    if may_be_new and target.release.has_unlisted_operators:
        return Finding(RISKY, f"{finding.reason} (TensorRT 11 may support this)", finding.rule)
    return finding
