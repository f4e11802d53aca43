"""What trtexec's log means. Its exit status is 1 for every cause."""

import re
import shlex
import signal
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dlatool.errors import DlatoolError, LinkError, UnavailableError
from dlatool.native.toolchain.trtexec import INSTALL_THE_COMPILER
from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import MARK, users_name

NO_CORE = "Cannot create DLA engine"
_FATAL = ("[E]", "[GpuLayer]", "[libprotobuf ERROR", "error while loading")
_HARMLESS = "kPREFER_PRECISION_CONSTRAINTS cannot be set"
_WARNINGS_BEFORE = 8
_TIME = re.compile(r"^\[[\d/:-]+\] ")
# Their numbers would pass for the names of tensors.
_ERROR_CODES = re.compile(r"Error\[\d+\]|Error Code \d+|\[\d+\] |\(Unnamed Layer\* \d+\)")
# The parser prints the node and its reason on lines of their own, with no severity.
_PARSERS_NODE = re.compile(r'--- Begin node ---\n(?:(?:in|out)put: .*\n)*name: "(.*)"')
_PARSERS_REASON = re.compile(r"\[E\] .*ERROR: .* In function .*:\n(\[\d+\] .*)")
_REFUSED_BY_PARSER = "DLA validation failed for layer"
_UNNAMED_REFUSALS = ("DLA validation failed", "not all layers are running on DLA")
_CACHE_IGNORED = ("Calibrator is not being used", "Calibrator won't be used")
_SUBGRAPH = re.compile(r"ForeignNode\[(.+?)\.\.\.(.+?)\]\}")
_AROUND_IT = "{way_around}"
_REPORT_IT = "Please report it, with the log."


class _Cause(NamedTuple):
    fragments: tuple[str, ...]
    hint: str
    kind: type[DlatoolError] = LinkError


# The more particular come first.
_CAUSES = (
    _Cause(
        ("Unknown option",), "This trtexec lacks that flag. Check any -Xtrtexec.", UnavailableError
    ),
    _Cause(
        ("Safety is not supported",),
        "JetPack 5's trtexec needs data/trtexec-dla-standalone-trtv8.5.patch from NVIDIA's "
        "cuDLA-samples. Apply it, rebuild trtexec, and name that with --trtexec.",
        UnavailableError,
    ),
    _Cause(("libnvdla_compiler.so",), INSTALL_THE_COMPILER, UnavailableError),
    _Cause(
        (NO_CORE,),
        "TensorRT finds no DLA here; `dlatool info` tells why. Compile on the board itself.",
        UnavailableError,
    ),
    _Cause(('no field named "version"',), "dla.onnx is a Git LFS pointer. Run `git lfs pull`."),
    _Cause(
        ("Calibration table does not match",),
        f"It refused the cache's header, which had its own version. {_REPORT_IT}",
    ),
    _Cause(
        ("impossible to read tensor scales",),
        "An int8 input or output has no scale. Build again from the model, with -i DATA.",
    ),
    _Cause(
        ("Static model does not take explicit shapes",), "Remove -Xtrtexec --shapes; use --shape."
    ),
    _Cause(("I/O formats for safe DLA capability",), "Remove any I/O format given with -Xtrtexec."),
    _Cause(
        ("no conformant implementation",),
        "An input or output has another type or format than its layer. For int8, build again "
        "from the model with --fp16-nodes {nodes}. Remove any I/O format given with -Xtrtexec.",
    ),
    _Cause(("exceeds maximum allowed size for DLA",), f"An axis is above 8192. {_AROUND_IT}"),
    _Cause(("less than 4 dimensions",), f"A tensor is not NCHW. {_AROUND_IT}"),
    _Cause(("directly connected to Slice or Concat",), f"A Reshape is beside one. {_AROUND_IT}"),
    _Cause(
        ("DLA Compile exception",),
        "Likely a convolution overflows the DLA's buffer, which fewer channels, a narrower input "
        f"or --int8 would relieve. {_AROUND_IT}",
    ),
    _Cause(("DLA cores do not support", "DLA only supports"), _AROUND_IT),
    _Cause(("is unsupported on DLA", "is not supported on DLA"), _AROUND_IT),
    _Cause(("Unsupported on DLA", "[GpuLayer]"), _AROUND_IT),
    _Cause(_UNNAMED_REFUSALS, _AROUND_IT),
    _Cause(
        ("only supports symmetric quantization",),
        "Quantise the model again, with every zero point at 0.",
    ),
    _Cause(
        ("setMemoryPoolLimit",),
        "In -Xtrtexec --memPoolSize, a DLA pool must be a power of two, and 4K or more.",
    ),
    _Cause(
        ("Failed to parse onnx file",),
        "This TensorRT cannot read it. Export the model with an older opset, such as 13.",
    ),
    _Cause(
        ("Cannot deserialize serialized engine",),
        "It went on to run the loadable as an engine. Add -Xtrtexec --skipInference, "
        "or on JetPack 5 -Xtrtexec --buildOnly.",
    ),
)


def has_passed(status: int, log: str) -> bool:
    return not status and "&&&& PASSED" in log and "[GpuLayer]" not in log


def failure_in(status: int, log: str, graph: Graph, log_path: str) -> DlatoolError:
    """By the first fatal error, with the warnings just before it."""
    lines = _lines_of(log)
    errors, evidence = _evidence_in(log)
    cause, telling = _cause_in(evidence) or (_Cause((), _hint_for_no_cause(status)), "")
    said = list(dict.fromkeys(filter(None, (telling, *errors[:1]))))
    if status < 0:
        said.append(f"it was ended by signal {-status} ({signal.strsignal(-status)})")
    said = said or lines[-1:] or ["it printed nothing"]
    nodes = []
    if cause.kind is LinkError:
        nodes = _parsers_node(log, graph) or _blamed([telling, *evidence], graph)
    names = list(map(users_name, nodes))
    hint = cause.hint.format(
        nodes=shlex.quote(",".join(names) or "NODE"), way_around=_way_around(nodes, graph)
    )
    return cause.kind(
        "\n  ".join([f"trtexec failed{_place(names)}:", *said]), f"{hint} The log is {log_path}."
    )


def refuses_unnamed_layer(log: str, graph: Graph) -> bool:
    """Whether the DLA lacks some layer, and the log does not tell of which node."""
    _, evidence = _evidence_in(log)
    found = _cause_in(evidence)
    return found is not None and found[0].hint == _AROUND_IT and len(_blamed(evidence, graph)) != 1


def names_refused_node(log: str) -> bool:
    """Whether --reportCapabilityDLA has found one."""
    return _REFUSED_BY_PARSER in log


def line_ignoring_cache(log: str) -> str | None:
    """The warning of a build that passes with other int8 ranges than the cache's."""
    for line in _lines_of(log):
        if any(fragment in line for fragment in _CACHE_IGNORED):
            return line
    return None


def unexpected_fp16(log: str, scales: Collection[str]) -> list[str]:
    """The tensors that trtexec says lack a scale, though the cache has one."""
    named = re.findall(r"Missing scale and zero-point for tensor (.+?)(?:, |$)", log, re.MULTILINE)
    return [name for name in dict.fromkeys(named) if name in scales]


def _lines_of(log: str) -> list[str]:
    return [_TIME.sub("", line) for line in log.splitlines() if line.strip()]


def _evidence_in(log: str) -> tuple[list[str], list[str]]:
    """The fatal errors; and those with the warnings that may explain them, the likeliest first."""
    lines = _lines_of(log)
    errors = list(filter(_is_fatal, lines))
    before = lines[: lines.index(errors[0])] if errors else lines
    # Other warnings name innocent nodes.
    warnings = [line for line in before if "[W]" in line and _cause_in([line])]
    if reason := _PARSERS_REASON.search(log):
        errors.insert(0, reason[1].strip())
    return errors, [*errors[:1], *reversed(warnings[-_WARNINGS_BEFORE:]), *errors[1:]]


def _parsers_node(log: str, graph: Graph) -> list[Node]:
    printed = _PARSERS_NODE.search(log)
    return [node for node in graph.nodes if printed and node.name == printed[1]]


def _is_fatal(line: str) -> bool:
    return any(each in line for each in _FATAL) and _HARMLESS not in line


def _cause_in(lines: Sequence[str]) -> tuple[_Cause, str] | None:
    """And the line that tells of it."""
    for cause in _CAUSES:
        for line in lines:
            if any(fragment in line for fragment in cause.fragments):
                return cause, line
    return None


def _hint_for_no_cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return "The board may have run out of memory: read dmesg, and free some or add swap."
    return "Read the log; -Xtrtexec --verbose makes it tell more."


def _blamed(lines: Sequence[str], graph: Graph) -> list[Node]:
    """One node; or failing that the first and last of a subgraph, which may be all the network."""
    for line in lines:
        if node := _node_in(_ERROR_CODES.sub("", _SUBGRAPH.sub("", line)), graph):
            return [node]
    for subgraph in filter(None, map(_SUBGRAPH.search, lines)):
        ends = (_node_in(f"'{name}'", graph) for name in subgraph.groups())
        return list(dict.fromkeys(filter(None, ends)))
    return []


def _place(names: Sequence[str]) -> str:
    if len(names) > 1:
        return f" somewhere from node '{names[0]}' to '{names[-1]}'"
    return f" at node '{names[0]}'" if names else ""


def _way_around(nodes: Sequence[Node], graph: Graph) -> str:
    if len(nodes) != 1:
        return (
            "Find the node with -Xtrtexec --verbose, or `dlatool inspect-module --layers`. "
            "Replace it, or build again from the model with --cut at its input."
        )
    tensor = _users_tensor_before(nodes[0], graph)
    if tensor is None:
        return "Replace that node in the network; a --cut before it would leave the DLA nothing."
    return (
        "Replace that node in the network, or leave it to the tail: build again from the model "
        f"with --cut {shlex.quote(tensor)}."
    )


def _node_in(line: str, graph: Graph) -> Node | None:
    """By its own name or a tensor's. The longest wins, since one name may be part of another."""
    named = {name: readers[0] for name, readers in graph.consumers.items() if readers}
    named |= graph.producers | {node.name: node for node in graph.nodes if node.name}
    # A bare number or a word could be anything in a sentence, so it must be set off to count.
    for name in sorted((each for each in named if each in line), key=len, reverse=True):
        is_distinct = re.search(r"[_/.]|\D\d", name)
        before, after = (
            (r"(?<![\w/])", r"(?![\w/])")
            if is_distinct
            else (r"(['\"\[]|\] |[Ll]ayer:? |dimensions for )", r"(['\":\] ]|\. )")
        )
        if re.search(before + re.escape(name) + after, f"{line} "):
            return named[name]
    return None


def _users_tensor_before(node: Node, graph: Graph) -> str | None:
    """None if only an input comes before it."""
    for name in graph.computed(node.reads):
        if name in graph.producers:
            return _users_tensor_before(graph.producers[name], graph) if MARK in name else name
    return None
