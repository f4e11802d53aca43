"""Lowering what NVIDIA's runtime does on the CPU: power and softmax, and ONNC's log."""

from dataclasses import replace

import numpy as np

from dlatool.nvdla.builder import GraphBuilder, check_one_precision, refuse
from dlatool.nvdla.cpu_records import CpuOperation
from dlatool.nvdla.graph import Softmax
from dlatool.nvdla.program import Operation
from dlatool.nvdla.steps import Clamp, Combine, Function, LayerValue, Logarithm, RoundToHalf, Step

_TO_HALF = RoundToHalf(ties_away=True)


def lower_cpu_operation(
    builder: GraphBuilder, operation: Operation, task: CpuOperation
) -> LayerValue:
    check_one_precision(task.input_dtype, task.dtype)
    if task.kind == "softmax":
        return _softmax(builder, operation, task)
    if task.kind == "power":
        return _power(builder, operation, task)
    # ONNC's tutorial adds this one to the runtime, for fp16 alone.
    if task.kind == "log" and task.dtype == "float16":
        return _on_every_element(builder, operation, task, [Logarithm()])
    raise refuse(f"the CPU operation '{task.kind}' on {task.dtype}")


def _softmax(builder: GraphBuilder, operation: Operation, task: CpuOperation) -> LayerValue:
    # The runtime takes consecutive elements, and ignores height, width and strides.
    channels, height, width = task.source.shape
    if height * width > 1:
        builder.unconfirmed("a softmax of several pixels, of which the runtime does only the first")
    source, destination = (
        replace(cube, shape=(channels, 1, 1)) for cube in (task.source, task.destination)
    )
    scores = builder.read(operation, source, task.dtype, lanes=channels)
    steps: list[Step] = [_TO_HALF]
    if task.dtype == "int8":
        scores = builder.in_float(
            scores, [_scalar_step("multiply", task.input_scale), _TO_HALF], "float16"
        )
        steps += _to_int8(task)
    shares = builder.emit(Softmax(LayerValue.of(scores.shape, "float32"), scores))
    result = builder.in_float(shares, steps, task.dtype)
    return builder.write(operation, destination, result, lanes=channels)


def _power(builder: GraphBuilder, operation: Operation, task: CpuOperation) -> LayerValue:
    if (task.power, task.scale, task.shift, task.dtype) != (1, 1, 0, "float16"):
        builder.unconfirmed("a power operation other than an fp16 copy")
    steps = [
        _scalar_step("multiply", task.scale),
        _scalar_step("add", task.shift),
        _scalar_step("power", task.power),
    ]
    if task.dtype == "int8":
        steps = [_scalar_step("multiply", task.input_scale), *steps, *_to_int8(task)]
    else:
        steps.append(_TO_HALF)
    return _on_every_element(builder, operation, task, steps)


def _on_every_element(
    builder: GraphBuilder, operation: Operation, task: CpuOperation, steps: list[Step]
) -> LayerValue:
    size = np.dtype(task.dtype).itemsize
    source = builder.read(operation, task.source, task.dtype, task.input_atom_bytes // size)
    result = builder.in_float(source, steps, task.dtype)
    return builder.write(operation, task.destination, result, task.atom_bytes // size)


def _to_int8(task: CpuOperation) -> list[Step]:
    return [_scalar_step("divide", task.output_scale), Clamp(-128, 127)]


def _scalar_step(function: Function, number: float) -> Step:
    return Combine(function, np.array(number, np.float32))
