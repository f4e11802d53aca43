"""A stand-in for trtexec, modelled on its source and on public logs. It compiles nothing.

It is stricter than the real program, which passes over some mistakes in silence: an int8 build
with no ranges, or a pin on a layer that does not exist. What it writes loads on the cuDLA double.
"""

import contextlib
import io
import math
import os
import re
import shlex
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSIONS = {"8.5": 8502, "8.5-patched": 8502, "8.6": 8602, "10.3": 100300, "11.4": 110401}
INT8, FLOAT16 = 3, 10  # as ONNX numbers them
STOCK_SPELLING = {"chw": "dla_linear", "chw4": "dla_hwc4", "chw16": "chw16", "chw32": "chw32"}
LAYOUTS = {"fp16": ("dla_linear", "dla_hwc4", "chw16"), "int8": ("dla_linear", "dla_hwc4", "chw32")}
ARITHMETIC = {"Add", "Sum", "Sub", "Mul", "Max", "Min", "Abs", "BatchNormalization"}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "Tanh", "Softmax", "LRN"}
MOVES = {"Concat", "Slice", "Split", "Reshape", "Transpose", "Resize", "Upsample"}
OPERATORS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"} | ARITHMETIC | ACTIVATIONS | MOVES

_NO_FALLBACK = (
    "[E] Error[4]: [network.cpp::validate::2789] Error Code 4: Internal Error (DLA validation "
    "failed)"
)
_REFUSED = (
    "[E] Error[2]: [standardEngineBuilder.cpp::buildEngine::2011] Error Code 2: Internal Error "
    "(Layer '{node}' is not supported on DLA but GPU fallback is not enabled.)"
)


def parser_error(function, reason):
    """The parser's report. Only the first line of each message has a time and a severity."""
    place = "[E] [TRT] ModelImporter.cpp:900:"
    return [
        f'{place} While parsing node number 2 [Conv -> "result"]:',
        f"{place} --- Begin node ---",
        'input: "source"',
        'output: "result"',
        'name: "{node}"',
        'op_type: "Conv"',
        "",
        f"{place} --- End node ---",
        f"{place} ERROR: importers.cpp:100 In function {function}:",
        reason,
        "[E] Failed to parse onnx file",
        "[E] Parsing model failed",
    ]


# The parser's errors and the warnings about a layer have the form of 10.3's on an Orin.
# Elsewhere the wording around each fragment is approximate.
FAILURES = {
    "unknown option": ["[E] Unknown option: --frobnicate "],
    "safety": ["[E] Safety is not supported because safety runtime library is unavailable."],
    "no core": ["[E] Cannot create DLA engine, 0 not available"],
    "no compiler": [
        "[E] Error[6]: Unable to open library: libnvdla_compiler.so: cannot open shared object file"
    ],
    "bad model": ["[E] Failed to parse onnx file", "[E] Parsing model failed"],
    "attribute": parser_error("importResize", "[8] Assertion failed: antialias == 0"),
    "zero point": parser_error(
        "QuantDequantLinearHelper",
        "[6] Assertion failed: TensorRT only supports symmetric quantization.",
    ),
    "capability": parser_error("checkDLASupport", "[8] DLA validation failed for layer: {node}"),
    "pool": ["[E] Error[3]: IBuilderConfig::setMemoryPoolLimit: Error Code 3: API Usage Error"],
    "unnamed": [_NO_FALLBACK],
    "matmul": ["[W] [TRT] {node}: MatMul is unsupported on DLA, relax constraints.", _NO_FALLBACK],
    "lfs pointer": [
        "[libprotobuf ERROR text_format.cc:298] Error parsing text-format onnx2trt_onnx.ModelProto:"
        ' 1:9: Message type "onnx2trt_onnx.ModelProto" has no field named "version".',
        "[E] Failed to parse onnx file",
    ],
    "formats": ["[E] I/O formats for safe DLA capability are restricted to fp16:chw16"],
    "shapes": ["[E] Static model does not take explicit shapes"],
    "not supported": [_REFUSED],
    "unsupported": ["[W] [TRT] Layer '{node}' (CONVOLUTION): Unsupported on DLA.", _NO_FALLBACK],
    "operator": [
        "[W] [TRT] {node}: DLA cores do not support AVG Reduce operation.",
        _NO_FALLBACK,
    ],
    "limit": ["[W] [TRT] DLA only supports windows in the range of [1-8].", _REFUSED],
    "too large": [
        "[W] [TRT] Dimension: 3 (8400) exceeds maximum allowed size for DLA: 8192",
        _REFUSED,
    ],
    "rank": [
        "[W] [TRT] Input tensor has less than 4 dimensions for {node}. At least one shuffle layer "
        "will be inserted which cannot run on DLA.",
        _NO_FALLBACK,
    ],
    "reshape": [
        "[W] [TRT] {node}: Shuffle is directly connected to Slice or Concat.",
        _NO_FALLBACK,
    ],
    "gpu layer": [
        "[E] Error[2]: Safe DLA is enabled but not all layers are running on DLA.",
    ],
    "conformant": [
        "[E] Error[4]: Error Code 4: Internal Error (Could not find any implementation for node "
        "{{ForeignNode[{node}...{node}]}}: no conformant implementation was found.)"
    ],
    "compiler": [
        "[W] [TRT] Skipping tactic 0x3 due to exception DLA Compile exception",
        "[E] Error[10]: Error Code 10: Internal Error (Could not find any implementation for node "
        "{{ForeignNode[{node}...{node}]}}.)",
    ],
    "header": [
        "[W] [TRT] Calibration table does not match calibrator algorithm type.",
        "[E] Error[3]: engine.cpp: Error Code 3: Internal Error (Tensor x is bound to nullptr)",
    ],
    "no scale": ["[E] Int8IO was specified but impossible to read tensor scales from calib cache"],
    "deserialize": [
        "[E] Error[4]: Cannot deserialize serialized engine built with "
        "EngineCapability::kDLA_STANDALONE"
    ],
}
MISSING_SCALE = "[W] [TRT] Missing scale and zero-point for tensor {tensor}, expect fall back"
HARMLESS = "[E] Error[3]: kPREFER_PRECISION_CONSTRAINTS cannot be set if kOBEY is set."
NO_CALIBRATOR = "[W] [TRT] Calibrator is not being used. Users must provide dynamic range."
ENDING = ["[E] Failed to create engine from model or file.", "[E] Engine set up failed"]


def install(folder, release="10.3"):
    """An executable named trtexec, steered by these variables:

    DOUBLE_TRTEXEC_FAIL    a key of FAILURES, then a colon and the node to blame
    DOUBLE_TRTEXEC_HANG    a pipe to write to and hold open, while it waits for ever
    DOUBLE_TRTEXEC_WRITE   a flaw for the loadable: see `spoil`; or `nothing`, `junk` or `half`.
                           With `misread`, the file has a wrong shape and cuDLA the right one
    DOUBLE_TRTEXEC_WARN    a line to print on the way
    DOUBLE_TRTEXEC_SAFETY  set if the library that --safe needs is there
    """
    path = Path(folder).absolute() / "trtexec"
    path.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-B", __file__, release])
    path.write_text(f'#!/bin/sh\nOPENBLAS_NUM_THREADS=1 exec {command} "$@"\n')
    path.chmod(0o755)
    return path


def failure_lines(kind, node=""):
    return [line.format(node=node) for line in FAILURES[kind]]


def stamped(line):
    return f"[01/02/2026-03:04:05] {line}" if re.match(r"\[[EWIV]\]", line) else line


def say(*lines):
    for line in lines:
        stream = sys.stdout if line.startswith(("[I]", "[V]", "&&&&")) else sys.stderr
        print(stamped(line), file=stream, flush=True)


class Refusal(Exception):
    """Its arguments are the lines to log."""


def require(condition, *lines):
    if not condition:
        raise Refusal(*lines)


def flags_of(release):
    """Those that take a value end in an equals sign."""
    flags = {"onnx=", "saveEngine=", "useDLACore=", "inputIOFormats=", "outputIOFormats="}
    flags |= {"shapes=", "memPoolSize=", "verbose", "allowGPUFallback", "safe", "help"}
    if release == "11.4":
        flags |= {"adjustForDLA", "reportCapabilityDLA"}
    else:
        flags |= {"fp16", "int8", "calib=", "precisionConstraints=", "layerPrecisions="}
    if release.startswith("8."):
        flags |= {"buildOnly"}
    if not release.startswith("8.5"):
        flags |= {"skipInference"}
    return flags if release == "8.5" else flags | {"buildDLAStandalone"}


def parse(release, arguments):
    options = {}
    for argument in arguments:
        name, equals, value = argument.removeprefix("--").partition("=")
        known = argument.startswith("--") and name + equals in flags_of(release)
        require(known, f"[E] Unknown option: {argument} ")
        require(name not in options, f"[E] --{name} was given twice")
        options[name] = value
    return options


def check_mode(release, options):
    for name in ("onnx", "saveEngine", "useDLACore"):
        require(options.get(name), f"[E] --{name} is missing")
    require(options["useDLACore"] in ("0", "1"), *FAILURES["no core"])
    require("allowGPUFallback" not in options, "[E] GPU fallback is not allowed for a loadable")
    require("shapes" not in options, *FAILURES["shapes"])
    if "safe" in options:
        require(os.environ.get("DOUBLE_TRTEXEC_SAFETY"), *FAILURES["safety"])
    else:
        require("buildDLAStandalone" in options, "[E] this would be an engine, not a loadable")
    if release != "11.4":
        require({"fp16", "int8"} & set(options), "[E] the DLA needs --fp16 or --int8")
        require(("int8" in options) == ("calib" in options), "[E] the ranges would be invented")


def pool_bytes(release, size):
    """TensorRT 8 ignores the unit. Later ones look at the last letter alone."""
    number = float(re.match(r"[\d.]+(e-?\d+)?", size)[0])
    unit = "M" if release.startswith("8.") or size[-1].isdigit() else size[-1].upper()
    require(unit in "BKMG", f"[E] invalid unit specifier '{unit}'")
    return int(number * 1024 ** "BKMG".index(unit))


def check_pools(release, options):
    for pool in filter(None, options.get("memPoolSize", "").split(",")):
        name, _, size = pool.partition(":")
        count = pool_bytes(release, size)
        say(f"[I] Memory Pools: {name}: {count / 2**20:g} MiB")
        if name.startswith("dla"):
            # From 8.6 on, trtexec itself rounds the SRAM down to a power of two.
            is_rounded = name == "dlaSRAM" and not release.startswith("8.5")
            require(count >= 4096 and (is_rounded or count.bit_count() == 1), *FAILURES["pool"])


def read_scales(release, path):
    require(os.path.isfile(path), "[E] the ranges would come from random data")
    header, *lines = Path(path).read_bytes().decode().removesuffix("\n").split("\n")
    require(header == f"TRT-{VERSIONS[release]}-EntropyCalibration2", *FAILURES["header"])
    for line in lines:
        positive = re.fullmatch(r".+: [0-7][0-9a-f]{7}", line) and not line.endswith("00000000")
        require(positive, f"[E] a bad line in the cache: {line!r}")
    return {line.rpartition(":")[0] for line in lines}


def read_pins(options, nodes):
    pins = {}
    for entry in options["layerPrecisions"].split(",") if "layerPrecisions" in options else ():
        name, _, precision = entry.rpartition(":")
        name = name.replace("'", "")
        require(precision in LAYOUTS and precision in options, f"[E] Invalid DataType {precision}")
        require(name and name in [node.name for node in nodes], f"[E] there is no layer {name}")
        pins[name] = precision
    constraints = options.get("precisionConstraints")
    require(not pins or constraints in ("prefer", "obey"), "[E] the pins would be ignored")
    if constraints == "obey":
        say(HARMLESS)
    return pins


class Network:
    def __init__(self, release, options):
        import onnx

        try:
            model = onnx.load(options["onnx"])
            onnx.checker.check_model(model, full_check=True)
        except Exception as error:
            raise Refusal(f"[E] [TRT] {error}", *FAILURES["bad model"]) from error
        graph = model.graph
        self.opset = next(each.version for each in model.opset_import if not each.domain)
        self.release, self.options, self.nodes = release, options, list(graph.node)
        self.constants = {each.name for each in graph.initializer}
        self.inputs = [each for each in graph.input if each.name not in self.constants]
        self.outputs = list(graph.output)
        self.pins = read_pins(options, self.nodes)
        self.scaled = read_scales(release, options["calib"]) if "calib" in options else set()

    def check_layers(self):
        names = [node.name for node in self.nodes]
        require(len(set(names)) == len(names), "[E] Error[4]: Repeated layer name")
        for node in self.nodes:
            # What 11.4 refuses is not known.
            known = node.op_type in OPERATORS or self.release == "11.4"
            require(known, *failure_lines("not supported", node.name))
            self.check_parsed(node)
            if "int8" in self.options:
                say(*(MISSING_SCALE.format(tensor=name) for name in self.unscaled(node)))

    def check_parsed(self, node):
        """Refuse a node of which the parser makes a layer that the DLA lacks."""
        if node.op_type == "Softmax":
            require(self.opset >= 13, *failure_lines("rank", node.name))
        if node.op_type in ("Add", "Sum", "Sub", "Mul", "Max", "Min") and self.release != "11.4":
            constants = self.constants.intersection(node.input)
            require(not constants, *failure_lines("not supported", min(constants, default="")))
        for attribute in node.attribute:
            is_too_new = attribute.name == "axes" and self.release.startswith("8.")
            is_refused = is_too_new or (attribute.name == "antialias" and attribute.i)
            require(not (node.op_type == "Resize" and is_refused), *FAILURES["bad model"])

    def unscaled(self, node):
        names = [name for name in (*node.input, *node.output) if name]
        return [name for name in names if name not in self.constants | self.scaled]

    def precisions(self, node):
        """Those that a tensor next to this layer may have."""
        only_fp16 = {"Softmax"} | ({"Slice", "Split"} if self.release.startswith("8.5") else set())
        if "int8" not in self.options or node.op_type in only_fp16 or self.unscaled(node):
            return {"fp16"}
        if node.name in self.pins:
            return {self.pins[node.name]}
        return {"fp16", "int8"} if node.op_type in ("Sigmoid", "Tanh", "LRN") else {"int8"}

    def formats(self, flag, tensors):
        entries = self.options.get(flag, "").split(",")
        require(all(entries), *FAILURES["formats"])
        require(len(entries) in (1, len(tensors)), f"[E] the count of {flag} is wrong")
        if self.release.startswith("8.") and self.has_int8_io():
            # Here NVIDIA counts both lists against the inputs.
            require(len(entries) in (1, len(self.inputs)), *FAILURES["no scale"])
        entries *= len(tensors) // len(entries)
        return [self.format(*pair) for pair in zip(entries, tensors, strict=True)]

    def has_int8_io(self):
        return any(
            "int8" in self.options.get(f"{side}IOFormats", "") for side in ("input", "output")
        )

    def format(self, entry, tensor):
        if self.release == "11.4":
            require(":" not in entry, f"[E] Invalid TensorFormat {entry}")
            types = {FLOAT16: "fp16", INT8: "int8"}
            precision, layout = types.get(tensor.type.tensor_type.elem_type), entry
        else:
            precision, _, layout = entry.partition(":")
            require(precision in self.options, *FAILURES["formats"])
        if self.release == "8.5":
            layout = STOCK_SPELLING.get(layout)
        require(layout in LAYOUTS.get(precision, ()), *FAILURES["formats"])
        return precision, layout

    def ports(self, flag, tensors):
        """The name, shape, type and layout of each."""
        ports = []
        for tensor, (precision, layout) in zip(tensors, self.formats(flag, tensors), strict=True):
            name = tensor.name
            shape = tuple(each.dim_value for each in tensor.type.tensor_type.shape.dim)
            is_input = flag == "inputIOFormats"
            layers = [each for each in self.nodes if name in (each.output, each.input)[is_input]]
            require(layers, f"[E] Error[4]: Tensor {name} belongs to no layer")
            require(len(shape) == 4 and all(shape), *failure_lines("rank", layers[0].name))
            require(max(shape) <= 8192, *failure_lines("too large", layers[0].name))
            if layout == "dla_hwc4":
                require(is_input and shape[1] in (1, 3, 4), *FAILURES["formats"])
            if precision == "int8" and self.release != "11.4":
                require(name in self.scaled, *FAILURES["no scale"])
            for layer in layers:
                conforms = self.release == "11.4" or precision in self.precisions(layer)
                if layout == "dla_hwc4":
                    groups = [each.i for each in layer.attribute if each.name == "group"]
                    conforms &= layer.op_type == "Conv" and max(groups, default=1) <= 4
                require(conforms, *failure_lines("conformant", layer.name))
            ports.append([name, shape, {"fp16": "float16", "int8": "int8"}[precision], layout])
        return ports


def spoil(flaw, inputs, outputs):
    last = outputs[-1]
    if flaw == "shape":
        last[1] = (*last[1][:3], last[1][3] + 1)
    elif flaw == "name":
        last[0] = "stranger"
    elif flaw == "type":
        last[2:] = "int8", "chw32"
    elif flaw == "extra":
        outputs.append(["extra", *last[1:]])
    elif flaw == "padded":
        for port in inputs:
            port[1] = (port[1][0], 4, *port[1][2:])
    elif flaw == "groups":
        for port in (*inputs, *outputs):
            lanes = {"chw16": 16, "chw32": 32}.get(port[3], 1)
            batch, channels, *rest = port[1]
            port[1] = (batch, math.ceil(channels / lanes) * lanes, *rest)
    elif flaw == "order":
        inputs.reverse()
        outputs.reverse()


def loadable(inputs, outputs, flaw):
    from tests.doubles.build import double_model, tensor, tensorrt_like

    def entries(ports):
        return [tensor(*port) for port in ports]

    for_cudla = entries(inputs), entries(outputs)
    if flaw == "misread":
        spoil("shape", inputs, outputs)
    return double_model(*for_cudla, tensorrt_like(entries(inputs), entries(outputs)))


def build(release, arguments):
    options = parse(release, arguments)
    check_mode(release, options)
    check_pools(release, options)
    say("[I] Start parsing network model.")
    if warning := os.environ.get("DOUBLE_TRTEXEC_WARN"):
        say(warning)
    if marker := os.environ.get("DOUBLE_TRTEXEC_HANG"):
        Path(options["saveEngine"]).write_bytes(b"unfinished")
        os.write(os.open(marker, os.O_WRONLY), b"waiting")
        time.sleep(600)
    if failure := os.environ.get("DOUBLE_TRTEXEC_FAIL"):
        kind, _, node = failure.partition(":")
        if kind == "unnamed" and node and "reportCapabilityDLA" in options:
            kind = "capability"
        raise Refusal(*failure_lines(kind, node))
    network = Network(release, options)
    network.check_layers()
    inputs = network.ports("inputIOFormats", network.inputs)
    outputs = network.ports("outputIOFormats", network.outputs)
    flaw = os.environ.get("DOUBLE_TRTEXEC_WRITE")
    spoil(flaw, inputs, outputs)
    if "verbose" in options:
        span = f"{network.nodes[0].name}...{network.nodes[-1].name}"
        say(f"[V] [TRT] {{ForeignNode[{span}]}} successfully offloaded to DLA.")
        say("[V] [TRT] No layer is running on GPU")
    if flaw != "nothing":
        data = b"ftrt" + bytes(4096) if flaw == "junk" else loadable(inputs, outputs, flaw)
        Path(options["saveEngine"]).write_bytes(data[: len(data) // 2] if flaw == "half" else data)
    say("[I] Engine built in 0.01 sec.", "[I] Created engine with size: 0.01 MiB")
    # It has saved the loadable by the time that it tries to run it.
    require("safe" not in options or "buildOnly" in options, *FAILURES["deserialize"])


def main(release, arguments):
    title = f"TensorRT.trtexec [TensorRT v{VERSIONS[release]}] # trtexec {' '.join(arguments)}"
    say(f"&&&& RUNNING {title}")
    if "--help" in arguments:
        print("=== Build Options ===")
        for flag in sorted(flags_of(release)):
            print(f"  --{flag}{'spec' if flag.endswith('=') else ''}")
        # Stock 8.5 lists the two that it refuses for a loadable.
        print('  fmt ::= ("chw"|"chw4"|"chw16"|"chw32"|"dla_linear"|"dla_hwc4")')
        return 0
    try:
        build(release, arguments)
    except Refusal as refusal:
        say(*refusal.args, *ENDING, f"&&&& FAILED {title}")
        return 1
    say(f"&&&& PASSED {title}")
    return 0


def run_in_this_process(release, arguments):
    """Its status and its output. A new process would take a second just to import onnx."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        return main(release, arguments), printed.getvalue()


if __name__ == "__main__":
    sys.path[:0] = [str(ROOT), str(ROOT / "tools")]
    sys.exit(main(sys.argv[1], sys.argv[2:]))
