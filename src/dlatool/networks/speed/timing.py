"""Turns the work of a pass over the data into time, at the rates of one core of Orin's DLA."""

from typing import NamedTuple

import numpy as np

from dlatool.tensors.placement import Array

# That of an AGX Orin at 30 W and above.
MEMORY_CLOCK_MHZ = 3200.0

# 105 sparse TOPS, over two cores at 1.6 GHz. Sparsity and "add" each count double in that.
PEAK_INT8_MULTIPLY_ADDS = 8192
# A guess at the width of the core's port to memory, which limits it at slow clocks.
PORT_BYTES_PER_CYCLE = 64
# What cuDLA takes to start a task and report its end: the intercept of a published batch sweep.
TASK_MS = 0.067


class Rates(NamedTuple):
    """The constants that are fitted to published latencies."""

    int8_efficiency: float  # the share of the peak that a convolution reaches
    fp16_multiply_adds: float  # in a cycle
    pointwise_bytes: float  # in a cycle
    dram_gb_s: float  # at the fastest memory clock
    overhead_cycles: float  # for each pass


# benchmarks/latency_estimate.py fits and prints these.
FITTED_RATES = Rates(
    int8_efficiency=0.866,
    fp16_multiply_adds=282,
    pointwise_bytes=101,
    dram_gb_s=53.1,
    overhead_cycles=4930,
)


class Passes(NamedTuple):
    """The passes that the DLA makes for one sample. Each array has an entry for each pass."""

    layer: Array  # the position of the node that it is counted under
    is_fp16: Array
    multiply_adds: Array  # with those that are wasted on padding
    pointwise_bytes: Array
    dram_bytes: Array


def pass_milliseconds(
    passes: Passes,
    clock_mhz: float,
    rates: Rates = FITTED_RATES,
    memory_clock_mhz: float = MEMORY_CLOCK_MHZ,
) -> Array:
    """Time each pass. Its engines and its memory work at once, so the slowest of them counts."""
    int8_rate = PEAK_INT8_MULTIPLY_ADDS * rates.int8_efficiency
    multiply_add_rate = np.where(passes.is_fp16, rates.fp16_multiply_adds, int8_rate)
    dram_bytes_per_us = rates.dram_gb_s * 1e3 * memory_clock_mhz / MEMORY_CLOCK_MHZ
    dram_rate = min(dram_bytes_per_us / clock_mhz, PORT_BYTES_PER_CYCLE)

    multiply_add_cycles = passes.multiply_adds / multiply_add_rate
    pointwise_cycles = passes.pointwise_bytes / rates.pointwise_bytes
    dram_cycles = passes.dram_bytes / dram_rate
    cycles = np.maximum(np.maximum(multiply_add_cycles, pointwise_cycles), dram_cycles)
    return np.asarray((cycles + rates.overhead_cycles) / (clock_mhz * 1e3))


def task_milliseconds(pass_times: Array, batch_size: int) -> float:
    """Time a whole task. The DLA runs a batch as a loop over its samples."""
    return TASK_MS + batch_size * float(pass_times.sum())
