"""The options of `run`, `bench` and `test`."""

from dlatool import backends
from dlatool.options import values
from dlatool.options.option import Option
from dlatool.options.values import FILE, ValueType, choice, count, real

NVDLA_CONFIGS = (
    "nv_full",
    "nv_large",
    "nv_small",
    "nv_small_256",
    "nv_medium_512",
    "nv_medium_1024_full",
)
_RAW_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64")
BACKEND_NAMES = choice(*backends.choices())


def _argument(text: str) -> object:
    import importlib

    return importlib.import_module("dlatool.runtime.stages.kernel.arguments").parse_argument(text)


ARGUMENT = ValueType("SPEC", _argument)
CALIB = Option(
    "--calib", FILE, "Take int8 scales from this cache. An ONNX model is simulated with them."
)
SHAPE = Option(
    "--shape", values.SHAPE, "Fix an ONNX input's dynamic axes: images=1x3x640x640.", many=True
)
SCALE = Option(
    "--scale",
    values.SCALE,
    "An int8 tensor's scale; without NAME, the input's. Wins over --calib.",
    many=True,
)
NVDLA_CONFIG = Option(
    "--nvdla-config",
    choice(*NVDLA_CONFIGS)._replace(placeholder="NAME"),
    "The open NVDLA that the loadable is for, if not nv_full, nv_large or nv_small: "
    "nv_small_256, nv_medium_512 or nv_medium_1024_full.",
)
SYSROOT = Option(
    "--sysroot", values.FOLDER, "Read the board's files under DIR, such as a mounted host."
)
CORE = Option("--core", values.CORE_OR_ALL, "The DLA core, or all at once. [default: 0]")
INPUT = Option(
    "-i --input",
    values.NAMED_FILE,
    "An array, image, raw buffer, folder or quoted pattern. Repeat it for several inputs.",
    many=True,
)
MEMORY = Option("--memory", None, "Measure the GPU's copies, allocations and launches instead.")

PREPROCESSING = (
    Option(
        "--layout",
        choice("nchw", "nhwc", any_case=True),
        "The order of an input array's axes, where its shape fits both.",
    ),
    Option("--mean", values.MEANS, "Subtract this from images' pixels."),
    Option("--std", values.DIVISORS, "Then divide the pixels by this."),
    Option("--bgr", None, "Order colours blue, green, red. --mean and --std follow that order."),
    Option("--resize", None, "Stretch images to the input's size."),
    Option(
        "--crop",
        values.CROP,
        "Scale the shorter side to the input's size over SHARE, and keep the centre: 0.875.",
    ),
    Option(
        "--letterbox",
        count(0, 255, "VALUE"),
        "Scale images to fit, and pad them with this pixel value: 114.",
    ),
    Option(
        "--interpolation",
        choice("bilinear", "bicubic", "nearest", "opencv")._replace(placeholder="NAME"),
        "Pillow's bilinear, bicubic or nearest, or opencv for INTER_LINEAR. [default: bilinear]",
    ),
    Option(
        "--preset",
        choice("imagenet", "yolo"),
        "torchvision's or Ultralytics' preprocessing. Other flags override its parts.",
    ),
    Option(
        "--raw",
        choice(*_RAW_TYPES)._replace(placeholder="DTYPE"),
        "The type of files that hold bare numbers with no padding, as trtexec's do: float32.",
    ),
    Option(
        "--order",
        choice("name", "natural"),
        "Of a folder's files; natural puts 2 before 10, and a before B. [default: name]",
    ),
)

ALLOW_CLIPPING = Option(
    "--allow-clipping", None, "Go on even if an input's values do not suit its range."
)
CONVERSION = (CALIB, SCALE, SHAPE, *PREPROCESSING, ALLOW_CLIPPING)
LIMIT = Option("--limit", count(1), "Use only the first N samples.")
INPUTS = (INPUT, *CONVERSION, LIMIT)

BACKEND = (
    Option(
        "--backend",
        BACKEND_NAMES,
        "Where to run. auto is dla on a Jetson, and the cpu emulator elsewhere; "
        "gpu is the same emulator, much faster. [default: $DLATOOL_BACKEND or auto]",
    ),
    Option(
        "--mode",
        choice("hybrid", "standalone"),
        "How cuDLA drives the DLA: on a CUDA stream, or with no CUDA at all. [default: hybrid]",
    ),
    Option("--device", count(0, 1023), "The CUDA device. [default: 0]"),
    Option(
        "--timeout",
        values.POSITIVE_DURATION,
        "Exit 6 if one run takes longer. [default: 10s; none for the cpu emulator]",
    ),
    NVDLA_CONFIG,
    Option(
        "--allocator",
        choice("plain", "pool"),
        "How to get GPU memory; pool is stream-ordered. [default: plain]",
    ),
)

KERNEL = (
    Option("--kernel", ValueType("NAME", str), "The kernel to launch, if the file has several."),
    Option(
        "--arg",
        ARGUMENT,
        "One for each of a kernel's parameters: in=FILE.npy, inout=FILE.npy, "
        "out=float32:1024x3, or a scalar such as int32=1024.",
        many=True,
    ),
    Option(
        "--grid",
        values.EXTENT,
        "Blocks to launch. [default: a thread for each element of the largest array]",
    ),
    Option("--block", values.EXTENT, "Threads in a block. [default: up to 256]"),
    Option("--shared-bytes", count(0), "Dynamic shared memory for each block."),
    Option("-I --include", values.SEARCH_FOLDER, "Look for a source's headers here.", many=True),
    Option("-D --define", values.MACRO, "Define a macro for a source.", many=True),
)

TOLERANCES = (
    Option(
        "--atol",
        values.TOLERANCE,
        "The absolute tolerance, of every output or of one. "
        "[default: 0 for integers, else 1% of the reference's peak, and less for small channels]",
        many=True,
    ),
    Option("--rtol", values.TOLERANCE, "A tolerance relative to each reference value.", many=True),
    Option("--max-steps", real("N", 0), "A tolerance for integer outputs, in quantisation steps."),
    Option("--exact", None, "Allow no difference."),
    Option(
        "--max-outside",
        values.SHARE,
        "Let this share of an output be outside its tolerance: 0.001 or 0.1%.",
    ),
    Option(
        "--min-cosine",
        real("X", -1, 1),
        "The least cosine similarity, in place of the default tolerance.",
    ),
    Option("--min-sample-cosine", real("X", -1, 1), "The same, for each sample by itself."),
)

RUN = (
    *INPUTS,
    Option("-o --output", values.path("PATH"), "Save the outputs to OUT.npy, OUT.npz or DIR/."),
    Option("--save-inputs", FILE, "Save what the model was given, as float32, to a .npy or .npz."),
    Option("--predictions", FILE, "Save each sample's file, label, prediction and score, as CSV."),
    Option("--top", count(1, placeholder="K"), "Show each sample's K best classes."),
    Option(
        "--dump-layers",
        values.FOLDER,
        "Save as .npy the layers of an emulated or ONNX model, or a pipeline's tensors.",
    ),
    Option(
        "--expect",
        values.NAMED_FILE,
        "Exit 1 unless the outputs match this file, or what this model makes of the same samples.",
        many=True,
    ),
    *TOLERANCES,
    Option(
        "--labels",
        values.NAMED_FILE,
        "Each sample's class, to show accuracy: a file, `folders` for each image's own subfolder, "
        "or a folder of masks.",
    ),
    Option("--allow-missing", None, "Score the samples that there are, though more have labels."),
    Option("--classes", FILE, "The classes' names, one on each line, or a synset file."),
    Option(
        "--min-accuracy", values.ACCURACY, "Exit 1 if top-1 accuracy is below this: 0.75 or 75%."
    ),
    Option(
        "--min-miou", values.ACCURACY, "Exit 1 if the mean IoU against the masks is below this."
    ),
    Option(
        "--min-agreement",
        values.ACCURACY,
        "Exit 1 if the best class is the reference's less often than this.",
    ),
    Option(
        "--max-accuracy-drop",
        values.SHARE,
        "Exit 1 if accuracy is below the reference's by more than this: 1%.",
    ),
    Option(
        "--layers", None, "Rank the tensors of a folder, or a model with --calib, by int8's harm."
    ),
    *BACKEND,
    CORE,
    *KERNEL,
)

BENCH = (
    Option("--warmup", values.DURATION, "Run this long before measuring. [default: 200ms]"),
    Option(
        "--duration", values.DURATION, "Measure this long, and at least 10 times. [default: 3s]"
    ),
    Option("--iterations", count(1), "Measure exactly this many times."),
    CORE,
    Option("--in-flight", count(1, 16), "Runs kept queued on each core. [default: 1]"),
    Option(
        "--rate",
        real("HZ", 0.001, 1_000_000),
        "Start runs on a schedule, and count latency from when each is due.",
    ),
    Option("--include-transfers", None, "Time the copies of inputs and outputs too."),
    Option(
        "--samples",
        count(1, 1 << 20),
        "Samples that an emulator gets at once. [default: the batch]",
    ),
    Option("--noop", None, "Have the DLA skip the network, to time what submitting alone costs."),
    Option("--layers", None, "Time each layer as well."),
    Option(
        "--dla-clock",
        count(1, 10_000, "MHZ"),
        "The clock that turns the DLA's cycles into layer times. [default: the board's]",
    ),
    Option("--power", None, "Measure watts and joules too. It takes about 12 seconds."),
    Option("--max-power", values.WATTS, "Exit 1 if the module or GPU takes more, such as 15W."),
    Option(
        "--max-latency",
        values.LATENCY_LIMIT,
        "Exit 1 if it is slower than this, such as p99=5ms.",
        many=True,
    ),
    Option(
        "--min-throughput",
        real("PER_S", 0),
        "Exit 1 if all cores together do fewer samples a second.",
    ),
    Option("--baseline", FILE, "Exit 1 if the median is slower than in this saved result."),
    Option(
        "--max-regression",
        values.REGRESSION,
        "How much slower than the baseline is too slow. [default: 5%]",
    ),
    Option("--save-baseline", FILE, "Save the result, as JSON."),
    Option("--export-samples", FILE, "Save every time measured, as CSV or FILE.json."),
    MEMORY,
    SYSROOT,
    *INPUTS,
    *BACKEND,
    *KERNEL,
)

TEST = (
    Option("--junit", FILE, "Write the results as JUnit XML."),
    Option("--check", None, "Check the suite and its files, and run nothing."),
    Option(
        "-k",
        ValueType("PATTERN", str),
        "Only cases whose name has this in it, or fits this wildcard.",
        many=True,
        alias="patterns",
    ),
    Option("--update-baselines", None, "Save each case's baseline, instead of comparing with it."),
    Option("--shard", values.SHARD, "Only every Nth case, starting with the Ith."),
    Option("--backend", BACKEND_NAMES, "Use this backend for every loadable."),
    SYSROOT,
)
