"""The rules for activations, arithmetic and reductions."""

import math

from dlatool.networks.graph import Shape
from dlatool.networks.operators import clip_bounds, reduced_axes, softmax_axes, spans_several_axes
from dlatool.networks.rules.general import ARITHMETIC, COMPARISONS, MAX_AXIS_LENGTH, NEWER_OPERATORS
from dlatool.networks.rules.rule import (
    GUIDE,
    INFERRED,
    LOGS,
    MOVE_TO_THE_END,
    NEW_GUIDE,
    OPERATOR_LIST,
    PARSER,
    REFUSED,
    RISKY,
    TRY_ON_A_BOARD,
    NodeContext,
    Rule,
    always,
    check_at_most,
)
from dlatool.units import format_shape

BROADCAST = "broadcast"
CONSTANT_OPERAND = "constant operand"
MAX_CLIP_BOUND = 127
_MAX_APPROXIMATE_SOFTMAX = 1024


def is_per_channel(shape: Shape, tensor: Shape) -> bool:
    """Whether a constant of this shape has one value, or one for each of the tensor's channels."""
    return with_four_axes(shape) in ((1, 1, 1, 1), (1, tensor[1], 1, 1))


def is_scale_operand(shape: Shape, tensor: Shape) -> bool:
    """Whether a constant of this shape is per channel, or has a value for each sample element."""
    return is_per_channel(shape, tensor) or with_four_axes(shape) == (1, *tensor[1:])


def is_broadcastable(shape: Shape, result: Shape) -> bool:
    """Whether the DLA can combine a computed operand of this shape into that result."""
    return shape in (result, (*result[:2], 1, 1), (result[0], 1, 1, 1))


def with_four_axes(shape: Shape) -> Shape:
    return (1,) * (4 - len(shape)) + shape


def _constant_shapes(context: NodeContext) -> list[Shape]:
    graph = context.graph
    return [graph.known_shape(name) for name in context.node.reads if name in graph.constants]


def _computed_shapes(context: NodeContext) -> list[Shape]:
    graph = context.graph
    return list(map(graph.known_shape, graph.computed(context.node.reads)))


def _check_confirmed(context: NodeContext) -> str | None:
    op = context.node.op
    if context.target.release.has_unconfirmed_operators:
        return f"{op} is listed from TensorRT 8.6.12, but is unconfirmed on JetPack 6"
    if op in ("Div", "Pow"):
        return f"TensorRT's guide lists {op} for the DLA, but its headers do not"
    return None


def _check_clip_bounds(context: NodeContext) -> str | None:
    low, high = clip_bounds(context.graph, context.node)
    if low == 0 and 1 <= high <= MAX_CLIP_BOUND:
        return None
    return (
        f"The bounds are {low:g} and {high:g}; the DLA is known to clip only from 0 to a bound "
        f"between 1 and {MAX_CLIP_BOUND}"
    )


def _check_constant_shapes(context: NodeContext) -> str | None:
    result = context.output_shape
    for shape in _constant_shapes(context):
        if not is_scale_operand(shape, result):
            return (
                "The DLA needs a constant with one value, or one for each channel or element; "
                f"this one is {format_shape(shape)}, on a tensor of {format_shape(result)}"
            )
    return None


def _check_broadcast(context: NodeContext) -> str | None:
    result = context.output_shape
    shapes = _computed_shapes(context)
    unsupported = [shape for shape in shapes if not is_broadcastable(shape, result)]
    if not unsupported and result in shapes:
        return None
    operand = (unsupported or shapes)[0]
    return (
        "The DLA broadcasts only NxCx1x1 or Nx1x1x1 over a whole tensor; "
        f"this node broadcasts {format_shape(operand)} to {format_shape(result)}"
    )


def _check_broadcast_is_documented(context: NodeContext) -> str | None:
    if context.target.release.documents_broadcasts:
        return None
    for shape in _computed_shapes(context):
        if shape != context.output_shape:
            return f"TensorRT 8.5's guide does not say that {format_shape(shape)} can be broadcast"
    return None


def _check_no_constant(context: NodeContext) -> str | None:
    if _constant_shapes(context):
        return "A constant operand needs a layer of its own, which the DLA may refuse"
    return None


def _check_no_constant_layer(context: NodeContext) -> str | None:
    if context.target.is_strongly_typed or not _constant_shapes(context):
        return None
    return "The constant operand becomes a layer of its own, which TensorRT 10.3 has refused"


def _check_two_operands(context: NodeContext) -> str | None:
    count = len(context.node.inputs)
    if count == 1:
        return "With one operand, the node becomes an Identity, which the DLA may refuse"
    if count != 2:
        return f"With {count} operands, the node has an inner tensor that gets no int8 scale"
    return None


def _check_comparison_is_cast(context: NodeContext) -> str | None:
    graph = context.graph
    result = context.node.output
    readers = graph.consumers.get(result, [])
    if [reader.op for reader in readers] != ["Cast"] or result in graph.outputs:
        return "The DLA needs a comparison's result to go to one Cast alone"
    cast = readers[0].output
    if graph.is_float(cast) or graph.dtype(cast) == "int8":
        return None
    return f"The result is cast to {graph.dtype(cast)}; the DLA casts only to a float or int8"


def _check_not_training(context: NodeContext) -> str | None:
    if len(context.node.writes) > 1 or context.attribute("training_mode"):
        return "The BatchNormalization is in training mode"
    return None


def _explain_product(context: NodeContext) -> str:
    columns = context.input_shape[-1]
    return f"Only a product over channels becomes a Conv; this one is over {columns} columns"


def _check_lrn_size(context: NodeContext) -> str | None:
    size = context.attribute("size")
    if size in (3, 5, 7, 9):
        return None
    return f"The size is {size}; the DLA allows 3, 5, 7 or 9"


def _check_chip_has_softmax(context: NodeContext) -> str | None:
    if context.target.is_xavier:
        return "Xavier's DLA has no Softmax; only Orin's has"
    return None


def _check_softmax_length(context: NodeContext) -> str | None:
    axes = softmax_axes(context.graph, context.node)
    if 0 in axes:
        return "The DLA has no Softmax over the batch axis"
    shape = context.input_shape
    length = math.prod(shape[axis] for axis in axes)
    covers_the_sample = length == math.prod(shape[1:])
    limit = MAX_AXIS_LENGTH if covers_the_sample else _MAX_APPROXIMATE_SOFTMAX
    return check_at_most("length of the Softmax's axis", [length], limit)


def _check_one_softmax_axis(context: NodeContext) -> str | None:
    if spans_several_axes(context.graph, context.node):
        return "The Softmax is over several axes at once, which needs a reshape"
    return None


def _check_batch_is_not_reduced(context: NodeContext) -> str | None:
    if 0 in reduced_axes(context.graph, context.node):
        return "The DLA cannot reduce over the batch axis"
    return None


ARITHMETIC_RULES = (
    Rule(
        ops=NEWER_OPERATORS,
        cause="newer operator",
        verdict=RISKY,
        source=OPERATOR_LIST,
        limit="Listed from TensorRT 8.6.12, so refused on JetPack 5 and 6.0. It is unconfirmed on "
        "later releases of JetPack 6, and Div and Pow are also unconfirmed on JetPack 7.",
        advice=TRY_ON_A_BOARD,
        check=_check_confirmed,
    ),
    Rule(
        ops=("Atan", "Atanh"),
        cause="disputed operator",
        verdict=RISKY,
        source=OPERATOR_LIST,
        limit="NVIDIA's list seems to have Atan and Atanh swapped.",
        advice=TRY_ON_A_BOARD,
        check=always("NVIDIA's list of DLA operators seems to have Atan and Atanh swapped"),
    ),
    Rule(
        ops=("Clip",),
        cause="bounds",
        verdict=RISKY,
        source=GUIDE,
        limit=f"The lower bound is 0, and the upper bound is from 1 to {MAX_CLIP_BOUND}.",
        advice="Scale and shift the values, so that the Clip is from 0 to 1.",
        check=_check_clip_bounds,
    ),
    Rule(
        ops=(*ARITHMETIC, *COMPARISONS, "PRelu"),
        cause="constant's shape",
        verdict=REFUSED,
        source=GUIDE,
        limit="A constant has one value, or one for each channel or each element of a sample.",
        advice="Give the constant the shape of one whole sample, 1xCxHxW.",
        check=_check_constant_shapes,
    ),
    Rule(
        ops=(*ARITHMETIC, *COMPARISONS),
        cause=BROADCAST,
        verdict=REFUSED,
        source=NEW_GUIDE,
        limit="One computed operand has the result's shape. Any other has that shape too, or "
        "NxCx1x1, or Nx1x1x1.",
        advice="Give both operands the same shape.",
        check=_check_broadcast,
    ),
    Rule(
        ops=ARITHMETIC,
        cause=BROADCAST,
        verdict=RISKY,
        source=INFERRED,
        limit="On JetPack 5, no computed operand is broadcast.",
        advice=TRY_ON_A_BOARD,
        check=_check_broadcast_is_documented,
    ),
    Rule(
        ops=("Max", "Min", "Concat"),
        cause=CONSTANT_OPERAND,
        verdict=RISKY,
        source=LOGS,
        limit="No operand is constant.",
        advice=TRY_ON_A_BOARD,
        check=_check_no_constant,
    ),
    Rule(
        ops=("Add", "Sum", "Sub", "Mul"),
        cause=CONSTANT_OPERAND,
        verdict=RISKY,
        source=LOGS,
        limit="Before JetPack 7, no operand is constant: TensorRT's parser makes the constant a "
        "layer, which has failed to build.",
        advice="If the constant has one value for each channel, fold it into a Conv or a "
        "BatchNormalization. Otherwise compile the model on a board to find out.",
        check=_check_no_constant_layer,
    ),
    Rule(
        ops=("Sum", "Max", "Min"),
        cause="number of operands",
        verdict=RISKY,
        source=PARSER,
        limit="There are exactly two operands.",
        advice="Use nodes with two operands each.",
        check=_check_two_operands,
    ),
    Rule(
        ops=COMPARISONS,
        cause="comparison",
        verdict=REFUSED,
        source=GUIDE,
        limit="The result goes only to one Cast, to a float or int8.",
        advice="Cast the comparison's result to float32 before any other use.",
        check=_check_comparison_is_cast,
    ),
    Rule(
        ops=(*COMPARISONS, "Cast"),
        cause="comparison",
        verdict=RISKY,
        source=GUIDE,
        limit="A comparison and its Cast work only in int8, with their device and precision "
        "pinned.",
        advice=MOVE_TO_THE_END,
        check=always("A comparison works only in int8, with its device and precision pinned"),
    ),
    Rule(
        ops=("BatchNormalization",),
        cause="training",
        verdict=REFUSED,
        source=INFERRED,
        limit="The node is not in training mode.",
        advice="Export the model for inference.",
        check=_check_not_training,
    ),
    Rule(
        ops=("MatMul", "Gemm"),
        cause="product over the last axis",
        verdict=RISKY,
        source=INFERRED,
        limit="Only a product over channels becomes a Conv. On a 4-D tensor the product is over "
        "columns.",
        advice="Write the product as a 1x1 Conv over the channels.",
        check=_explain_product,
    ),
    Rule(
        ops=("LRN",),
        cause="size",
        verdict=REFUSED,
        source=GUIDE,
        limit="The size is 3, 5, 7 or 9.",
        advice="Retrain the model with an LRN of size 3, 5, 7 or 9.",
        check=_check_lrn_size,
    ),
    Rule(
        ops=("Softmax",),
        cause="Xavier",
        verdict=REFUSED,
        source=GUIDE,
        limit="Only Orin has it.",
        advice=MOVE_TO_THE_END,
        check=_check_chip_has_softmax,
    ),
    Rule(
        ops=("Softmax",),
        cause="axis",
        verdict=REFUSED,
        source=GUIDE,
        limit=f"The axis is not the batch, and has at most {_MAX_APPROXIMATE_SOFTMAX} elements, "
        f"or {MAX_AXIS_LENGTH} if a sample's other axes are 1.",
        advice=MOVE_TO_THE_END,
        check=_check_softmax_length,
    ),
    Rule(
        ops=("Softmax",),
        cause="several axes",
        verdict=RISKY,
        source=INFERRED,
        limit="It is over one axis. Before opset 13 it can be over several.",
        advice="Export the model with opset 13 or later, and a Softmax over one axis.",
        check=_check_one_softmax_axis,
    ),
    Rule(
        ops=("ReduceMax",),
        cause="axis",
        verdict=REFUSED,
        source=INFERRED,
        limit="The batch axis is not reduced.",
        advice="Reduce only over channels, rows or columns.",
        check=_check_batch_is_not_reduced,
    ),
)
