"""The hardware's arithmetic written the slow and obvious way, in Python's unbounded integers."""

import numpy as np


def exact(array):
    return np.asarray(array).astype(object)


def rshift(x, bits):
    magnitude = (abs(x) + (1 << bits) // 2) // (1 << bits)
    return np.where(x < 0, -magnitude, magnitude)


def saturate(x, bits):
    return np.minimum(np.maximum(x, -(1 << bits - 1)), (1 << bits - 1) - 1)


def convert(x, converter, dtype):
    offset, scale, shift = converter
    return saturate(rshift((exact(x) - offset) * scale, shift), np.iinfo(dtype).bits).astype(dtype)


def windows(x, size, stride, padding, fill, dilation=(1, 1)):
    """For each position in a window, what every window has there."""
    x = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]], constant_values=fill)
    height = (x.shape[2] - (size[0] - 1) * dilation[0] - 1) // stride[0] + 1
    width = (x.shape[3] - (size[1] - 1) * dilation[1] - 1) // stride[1] + 1
    for row, column in np.ndindex(size):
        part = x[:, :, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]]
        yield row, column, part[:, :, :height, :width]


def conv(
    x, weights, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), padding_value=0, shift=0
):
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    parts = windows(x.astype(wide), weights.shape[2:], stride, padding, padding_value, dilation)
    sums = sum(
        np.einsum("nchw,kc->nkhw", part, weights[:, :, r, s].astype(wide)) for r, s, part in parts
    )
    return sums if wide is np.float64 else saturate(rshift(exact(sums), shift), 32)


def pool(x, method, window, stride, padding=(0, 0, 0, 0), padding_value=0):
    fill = {"max": -(1 << 40), "min": 1 << 40, "average": padding_value}[method]
    parts = [part for _, _, part in windows(x.astype(np.int64), window, stride, padding, fill)]
    if method != "average":
        return getattr(np, method)(parts, axis=0).astype(x.dtype)
    across = rshift(sum(parts) * (65536 // window[1]), 16)
    return rshift(across * (65536 // window[0]), 16).astype(x.dtype)


def _operand(operand, elements):
    if isinstance(operand, np.ndarray):
        return exact(operand)[:, np.newaxis, np.newaxis]
    return np.array(operand, object) if isinstance(operand, int) else exact(elements)


def _alu(function, x, operand):
    return {"add": np.add, "max": np.maximum, "min": np.minimum}[function](x, operand)


def _multiplied(x, stage, elements):
    product = x if stage.multiplier is None else x * _operand(stage.multiplier, elements)
    shifted = rshift(product, stage.right_shift)
    return saturate(np.where(x < 0, shifted, x) if stage.activation == "prelu" else shifted, 32)


def x_stage(x, stage, elements=None):
    x = exact(x)
    if stage.alu is not None:
        operand = np.atleast_1d(_operand(stage.alu, elements)) * (1 << stage.left_shift)
        x = _alu(stage.function, x, saturate(operand, 32))
    x = _multiplied(x, stage, elements)
    return np.maximum(x, 0) if stage.activation == "relu" else x


def y_stage(x, stage, elements=None):
    x = exact(x)
    if stage.multiplier is not None:
        x = _multiplied(x, stage, elements)
    if stage.alu is not None:
        x = saturate(_alu(stage.function, x, _operand(stage.alu, elements)), 32)
    return x


def look_up(x, lut):
    """For the writer's tables, which are linear and flat at both ends."""
    entries, spacing = exact([*lut.entries, 0]), 1 << lut.exponent
    distance = np.minimum(np.maximum(exact(x) - lut.start, 0), 256 * spacing)
    index, rest = (distance // spacing).astype(int), distance % spacing
    return rshift(entries[index] * (spacing - rest) + entries[index + 1] * rest, lut.exponent)
