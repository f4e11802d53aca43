"""The rules for every node. The later tables count on a node's having passed these."""

import numpy as np

from dlatool.networks.graph import QUANTISERS
from dlatool.networks.rules.rule import (
    GUIDE,
    LOGS,
    NEW_GUIDE,
    OPERATOR_LIST,
    REFUSED,
    RISKY,
    NodeContext,
    Rule,
    above,
)
from dlatool.units import format_shape

FP16_MAX, FP16_SMALLEST_NORMAL = 65504.0, 2.0**-14
LONGEST_AXIS = 8192
_QUANTISED_FORMAT = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear")
_LARGEST_BATCH = 4096

ARITHMETIC = ("Add", "Sum", "Sub", "Mul", "Max", "Min", "Div", "Pow")
COMPARISONS = ("Equal", "Greater", "Less")
SINCE_8_6_12 = ("Div", "Pow", "Sin", "Cos", "Greater", "Less", "ReduceMax", "GlobalMaxPool")
_TAKEN = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "MaxPool", "AveragePool", "BatchNormalization"),
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "PRelu", "Abs", "Atan", "Atanh", "Softmax"),
    *("Concat", "LRN", "Resize", "Upsample", "Slice", "Split", "Reshape", "Transpose"),
    *ARITHMETIC,
    *COMPARISONS,
    *SINCE_8_6_12,
    *QUANTISERS,
}
_TAKE_SEVERAL = (*ARITHMETIC, *COMPARISONS, "Concat")
_MOVE_IT = "Replace it in the network, or leave it to a tail after the DLA."


def _is_cast_of_comparison(context: NodeContext) -> bool:
    producer = context.graph.producers.get(context.node.input(0))
    return context.node.op == "Cast" and producer is not None and producer.op in COMPARISONS


def _foreign(context: NodeContext) -> str | None:
    node = context.node
    if node.has_subgraph:
        return f"{node.op} has a subgraph, and a DLA has no control flow"
    return f"{node.op} is not a standard operator" if "." in node.op else None


def _not_taken(context: NodeContext) -> str | None:
    op, target = context.node.op, context.target
    if op in SINCE_8_6_12 and not target.has_newer_operators:
        own = "6.0 has 8.6.2" if target.release.has_unconfirmed_operators else "5 has 8.5"
        return f"{op} needs TensorRT 8.6.12, and JetPack {own}"
    return None if op in _TAKEN or _is_cast_of_comparison(context) else f"the DLA has no {op}"


def _integer_format(context: NodeContext) -> str | None:
    op = context.node.op
    return f"{op} is of ONNX's integer format" if op.startswith(_QUANTISED_FORMAT) else None


def _early_quantiser(context: NodeContext) -> str | None:
    if context.target.is_strongly_typed:
        return None
    return f"{context.node.op} needs JetPack 7; before that, scales come from a cache"


def _unknown_shape(context: NodeContext) -> str | None:
    names = [name for name in context.tensors if context.graph.shape(name) is None]
    return f"the shape of '{names[0]}' is not known before it runs" if names else None


def _computed_parameter(context: NodeContext) -> str | None:
    node = context.node
    computed = [] if node.op in _TAKE_SEVERAL else context.graph.computed(node.inputs[1:])
    return f"'{computed[0]}' is computed; it must be constant" if computed else None


def _beyond_fp16(context: NodeContext) -> str | None:
    """The DLA has no float32. Geometry and scales are not among the values that it holds."""
    if context.node.op in ("Resize", "Upsample", *QUANTISERS):
        return None
    for name in context.node.inputs:
        if name in context.graph.constants and context.graph.is_float(name):
            sizes = np.abs(context.graph.constants[name])
            if (largest := float(sizes.max(initial=0, where=np.isfinite(sizes)))) > FP16_MAX:
                return f"a constant reaches {largest:g}, and fp16 holds at most 65,504"
    return None


def _wrong_type(context: NodeContext) -> str | None:
    graph, node = context.graph, context.node
    allowed = {"float32", "float16"}
    allowed |= {"int8"} if node.op in (*QUANTISERS, "Cast") else set()
    allowed |= {"bool"} if node.op in (*COMPARISONS, "Cast") else set()
    # A pool's indices have a rule of their own.
    names = [*graph.computed(node.reads), node.output]
    wrong = [name for name in names if graph.dtype(name) not in allowed]
    if not wrong:
        return None
    return f"'{wrong[0]}' is {graph.dtype(wrong[0])}; only floats, which run in fp16 or int8"


def _empty(context: NodeContext) -> str | None:
    shapes = [each for each in map(context.graph.known_shape, context.tensors) if 0 in each]
    return f"{format_shape(shapes[0])} is empty" if shapes else None


def _wrong_rank(context: NodeContext) -> str | None:
    shapes = [each for each in map(context.graph.known_shape, context.tensors) if len(each) != 4]
    return f"{format_shape(shapes[0])} has rank {len(shapes[0])}; only 4" if shapes else None


def _lengths(context: NodeContext, axes: slice) -> list[int]:
    return [length for name in context.tensors for length in context.graph.known_shape(name)[axes]]


def _other_batch(context: NodeContext) -> str | None:
    graph = context.graph
    shapes = (graph.known_shape(name) for name in graph.inputs)
    own = _lengths(context, slice(1))
    batch = next((shape[0] for shape in shapes if len(shape) == 4), own[0])
    others = [each for each in own if each != batch]
    return f"batch {others[0]}; the input's is {batch}" if others else None


def _missing(advice: str, *ops: str) -> Rule:
    return Rule(ops, "operator", REFUSED, OPERATOR_LIST, advice, _not_taken)


OPERATORS = (
    _missing("Export it with float32 inputs and weights; building chooses fp16 or int8.", "Cast"),
    _missing(
        "Train it with Relu, LeakyRelu or SiLU.",
        *("Elu", "Selu", "Celu", "Gelu", "Erf", "Mish", "Softplus", "Softsign"),
    ),
    _missing(
        "Train it with BatchNormalization.",
        *("InstanceNormalization", "GroupNormalization", "LayerNormalization", "RMSNormalization"),
    ),
    _missing(_MOVE_IT),
)
COMPUTED = Rule(
    (),
    "computed operand",
    REFUSED,
    GUIDE,
    "Export it with constant weights and parameters.",
    _computed_parameter,
)
_UNKNOWN_SHAPE = Rule(
    (),
    "unknown shape",
    RISKY,
    GUIDE,
    "Replace the node that makes it, or leave both to a tail after the DLA.",
    _unknown_shape,
)
# The first that is broken decides.
GENERAL = (
    Rule((), "control flow or custom operator", REFUSED, GUIDE, _MOVE_IT, _foreign),
    Rule(
        (),
        "integer format",
        REFUSED,
        OPERATOR_LIST,
        "Give the float model, or one with Q/DQ nodes.",
        _integer_format,
    ),
    Rule(
        QUANTISERS,
        "Q/DQ",
        REFUSED,
        LOGS,
        "Let `dlatool build` turn it into a cache.",
        _early_quantiser,
    ),
    *OPERATORS,
    COMPUTED,
    _UNKNOWN_SHAPE,
    Rule(
        QUANTISERS,
        "type",
        REFUSED,
        GUIDE,
        "Quantise it to symmetric int8, or build the float model with --int8.",
        _wrong_type,
    ),
    Rule(
        (),
        "type",
        REFUSED,
        GUIDE,
        "Cast integers and doubles to float32 before any other step.",
        _wrong_type,
    ),
    Rule(
        (),
        "rank",
        REFUSED,
        LOGS,
        "Keep tensors as NCHW. Any other rank leaves a reshape on the GPU.",
        _wrong_rank,
    ),
    Rule(
        (),
        "beyond fp16",
        REFUSED,
        GUIDE,
        "Rescale that layer, so that its constants are at most 65,504.",
        _beyond_fp16,
    ),
    Rule((), "empty tensor", REFUSED, GUIDE, "Remove that node, or check any --shape.", _empty),
    Rule(
        (),
        "batch size",
        REFUSED,
        GUIDE,
        "Use a smaller batch.",
        lambda context: above("batch", _lengths(context, slice(1)), _LARGEST_BATCH),
    ),
    Rule((), "batch", REFUSED, NEW_GUIDE, "Keep one batch size in every layer.", _other_batch),
    Rule(
        (),
        "size",
        REFUSED,
        NEW_GUIDE,
        "Split the tensor, or make it smaller.",
        lambda context: above("an axis of", _lengths(context, slice(1, None)), LONGEST_AXIS),
    ),
)
