"""The options of `info` and `inspect-module`."""

from dlatool.options import values
from dlatool.options.networks import JETPACK, TARGET
from dlatool.options.option import Option
from dlatool.options.running import CALIB, NVDLA_CONFIG, SHAPE, SYSROOT
from dlatool.options.values import ValueType, count

INFO = (
    Option("--all", None, "Show every GPU attribute, temperature and path."),
    Option("--diagnose", None, "Run cuDLA's built-in diagnostics task on each core."),
    Option(
        "--require",
        ValueType("KEY=VALUE", str),
        "Exit 1 unless the machine has this: dla=N or gpus=N (at least), power-mode=NAME, "
        "jetpack=VERSION, mode=standalone.",
        many=True,
    ),
    SYSROOT,
    Option(
        "--timeout",
        values.POSITIVE_DURATION,
        "Give up on a library that takes longer to answer. [default: 10s]",
    ),
)

INSPECT = (
    CALIB._replace(help="Show a loadable's scales from this calibration cache."),
    Option("--layers", None, "List a loadable's operations, or every node of an ONNX model."),
    NVDLA_CONFIG,
    TARGET,
    JETPACK,
    SHAPE,
    Option("--require-fit", None, "Exit 1 unless all of an ONNX model can go on the DLA."),
    Option("--max-registers", count(0), "Exit 1 if a kernel uses more registers."),
    Option("--max-shared-bytes", count(0), "Exit 1 if a kernel uses more static shared memory."),
    Option("--max-stack-bytes", count(0), "Exit 1 if a kernel uses more stack."),
)
