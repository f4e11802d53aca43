"""The options of the commands that take an ONNX model towards a DLA."""

from dlatool.service.options.option import Option
from dlatool.service.options.running import INPUT, LIMIT, PREPROCESSING, SHAPE
from dlatool.service.options.values import FILE, choice, real

TARGET = Option(
    "--target",
    choice("orin", "xavier", any_case=True),
    "The chip. [default: this board's, or orin]",
)
JETPACK = Option(
    "--jetpack", choice("5", "6", "7", convert=int), "Its JetPack. [default: this board's, or 6]"
)
METHODS = (
    Option(
        "--method",
        choice("entropy", "minmax", "percentile"),
        "How each tensor's range is chosen. [default: entropy]",
    ),
    Option("--percentile", real("P", 50, 100), "For --method percentile. [default: 99.99]"),
)
CACHE_OUTPUT = Option("-o --output", FILE, "The cache to write.")

CALIBRATE = (INPUT, CACHE_OUTPUT, *METHODS, SHAPE, JETPACK, *PREPROCESSING, LIMIT)
