"""The options of the commands that take an ONNX model towards a DLA."""

from dlatool.options.option import Option
from dlatool.options.running import CALIB, INPUT, LIMIT, PREPROCESSING, SHAPE
from dlatool.options.values import FILE, FOLDER, NAME_LIST, ValueType, choice, real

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

PREPARING = (
    Option("--int8", None, "Build for int8, with scales from -i or --calib. [default: fp16]"),
    INPUT._replace(
        help="Samples to calibrate on, and to check the build with: whatever run takes."
    ),
    CALIB._replace(help="Take the scales from this cache of the original model."),
    *METHODS,
    Option(
        "--min-cosine",
        real("X", -1, 1),
        "Exit 1 unless the simulation is this close to the original. With --int8, the most "
        "harmful layers are kept in fp16 until it is. [default: a floor]",
    ),
    Option("--fp16-nodes", NAME_LIST, "Keep these nodes in fp16.", many=True),
    Option(
        "--cut",
        NAME_LIST._replace(placeholder="auto|TENSOR,..."),
        "Leave all that follows these tensors to the tail. [default: auto]",
        many=True,
    ),
    SHAPE,
    TARGET,
    JETPACK,
    *PREPROCESSING,
    LIMIT,
)
BUILD = (
    Option("-o --output", FOLDER, "The folder to write."),
    *PREPARING,
    Option("--no-compile", None, "Only prepare the folder, as any PC can."),
    Option("--trtexec", FILE, "[default: JetPack's, or the one on PATH]"),
    Option(
        "-Xtrtexec", ValueType("OPT", str), "Give trtexec this option.", True, "trtexec_options"
    ),
)
