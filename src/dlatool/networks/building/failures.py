"""What trtexec's log means. Its exit status is 1 for every cause."""

import re
import shlex
from collections.abc import Collection
from typing import NamedTuple

from dlatool.errors import DlatoolError, LinkError, UnavailableError
from dlatool.networks.building.parts import users_name
from dlatool.networks.graph import Graph, Node
from dlatool.networks.rewrites.site import MARK

_HARMLESS = ("kPREFER_PRECISION_CONSTRAINTS cannot be set", "Cannot deserialize serialized engine")
_WARNINGS_BEFORE = 8
_AROUND_IT = "Replace that node in the network, or leave it to the tail with --cut {tensor}."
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
    _Cause(
        ("libnvdla_compiler.so",), "Run sudo apt install nvidia-l4t-dla-compiler.", UnavailableError
    ),
    _Cause(
        ("Cannot create DLA engine",),
        "TensorRT finds no DLA here; `dlatool info` tells why. Compile on the board itself.",
        UnavailableError,
    ),
    _Cause(('no field named "version"',), "dla.onnx is a Git LFS pointer. Run `git lfs pull`."),
    _Cause(("Calibration table does not match",), f"It refused the cache's header. {_REPORT_IT}"),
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
        "An input or output has another precision than its layer. Add --fp16-nodes {node}.",
    ),
    _Cause(("exceeds maximum allowed size for DLA",), f"An axis is above 8192. {_AROUND_IT}"),
    _Cause(("less than 4 dimensions",), f"A tensor is not NCHW. {_AROUND_IT}"),
    _Cause(("directly connected to Slice or Concat",), f"A Reshape is beside one. {_AROUND_IT}"),
    _Cause(
        ("DLA Compile exception",),
        "Likely a convolution overflows the DLA's buffer. Use fewer channels, a narrower input "
        "or --int8; or --cut {tensor}.",
    ),
    _Cause(
        (
            *("DLA cores do not support", "DLA only supports", "is not supported on DLA"),
            *("Unsupported on DLA", "DLA validation failed", "not all layers are running on DLA"),
        ),
        _AROUND_IT,
    ),
    _Cause(
        ("Failed to parse onnx file",),
        "This TensorRT cannot read it. Export the model with an older opset, such as 13.",
    ),
)


def has_passed(status: int, log: str) -> bool:
    return not status and "&&&& PASSED" in log and "[GpuLayer]" not in log


def failure_in(status: int, log: str, graph: Graph, log_path: str) -> DlatoolError:
    """By the first fatal error, with the warnings just before it."""
    lines = [re.sub(r"^\[[\d/:-]+\] ", "", line) for line in log.splitlines()]
    errors = [at for at, line in enumerate(lines) if _is_fatal(line)]
    first = errors[0] if errors else len(lines)
    warnings = [line for line in lines[:first] if "[W]" in line][-_WARNINGS_BEFORE:]
    evidence = [*lines[first : first + 1], *reversed(warnings), *(lines[at] for at in errors[1:])]
    matches = (
        (each, line)
        for each in _CAUSES
        for line in evidence
        if any(map(line.__contains__, each.fragments))
    )
    cause, telling = next(matches, (_Cause((), "Read the log."), ""))
    ending = (
        f"it was ended by signal {-status}" if status < 0 else (lines or ["it printed nothing"])[-1]
    )
    said = list(dict.fromkeys(filter(None, (telling, *lines[first : first + 1])))) or [ending]
    node = next(filter(None, (_node_in(line, graph) for line in (*said, *evidence))), None)
    node = node if cause.kind is LinkError else None
    place = f" at node '{users_name(node)}'" if node else ""
    tensor = _users_tensor_before(node, graph) if node else "TENSOR"
    hint = cause.hint.format(
        node=shlex.quote(users_name(node)) if node else "NODE", tensor=shlex.quote(tensor)
    )
    return cause.kind(
        "\n  ".join([f"trtexec failed{place}:", *said]), f"{hint} The log is {log_path}."
    )


def unexpected_fp16(log: str, scales: Collection[str]) -> list[str]:
    """The tensors that trtexec says lack a scale, though the cache has one."""
    named = re.findall(r"Missing scale and zero-point for tensor (.+?), expect", log)
    return [name for name in named if name in scales]


def _is_fatal(line: str) -> bool:
    is_error = "[E]" in line or "[GpuLayer]" in line or "error while loading" in line
    return is_error and not any(each in line for each in _HARMLESS)


def _node_in(line: str, graph: Graph) -> Node | None:
    """By its own name or a tensor's. The longest wins, since one name may be part of another."""
    named = {name: node for node in graph.nodes for name in (*node.writes, node.name)}
    named = {name: readers[0] for name, readers in graph.consumers.items()} | named
    # A bare number or a word could be anything in a sentence, so it must be set off to count.
    for name in sorted((each for each in named if each in line), key=len, reverse=True):
        is_distinct = re.search(r"[_/.]|\D\d", name)
        before, after = (
            (r"(?<![\w/])", r"(?![\w/])")
            if is_distinct
            else (r"(['\"\[]|\] |[Ll]ayer )", r"['\":\] ]")
        )
        if re.search(before + re.escape(name) + after, f"{line} "):
            return named[name]
    return None


def _users_tensor_before(node: Node, graph: Graph) -> str:
    name = graph.computed(node.reads)[0]
    while MARK in name and name in graph.producers:
        name = graph.computed(graph.producers[name].reads)[0]
    return name
