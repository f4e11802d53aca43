"""trtexec's command line, for each release's spelling."""

from collections.abc import Sequence

from dlatool.errors import UnavailableError, UsageError
from dlatool.native.toolchain.trtexec import Trtexec
from dlatool.networks.building import memory_pools
from dlatool.networks.graph import Node
from dlatool.networks.quantisation.int8_plan import PortFormat, Precisions

REPORT_CAPABILITY = "--reportCapabilityDLA"
_STANDALONE = "--buildDLAStandalone"
_MAX_ARGUMENT_BYTES = 128 << 10
_FORBIDDEN = {
    "--allowGPUFallback": "a loadable has no layer on the GPU",
    **dict.fromkeys(("--int8", "--best"), "without a cache it invents ranges; use our own --int8"),
    "--calib": "use our own --calib",
    **dict.fromkeys(("--onnx", "--saveEngine", "--loadEngine"), "the files are dlatool's to name"),
    **dict.fromkeys(("--layerPrecisions", "--precisionConstraints"), "use --fp16-nodes"),
}


def check_extra_options(options: Sequence[str]) -> None:
    for option in options:
        if reason := _FORBIDDEN.get(option.partition("=")[0]):
            raise UsageError(f"-Xtrtexec {option} is not allowed: {reason}", "Remove it.")
        _respelled(option)


def command_for(
    trtexec: Trtexec,
    files: tuple[str, str | None, str],
    precisions: Precisions,
    extra: Sequence[str],
) -> list[str]:
    """`files` are the model, its cache if it is for int8, and the loadable."""
    model, cache, loadable = files
    options = [
        f"--onnx={model}",
        f"--saveEngine={loadable}",
        "--useDLACore=0",
        *_for_a_loadable(trtexec),
    ]
    if not trtexec.release.is_strongly_typed:
        options += ["--int8", "--fp16", f"--calib={cache}"] if cache else ["--fp16"]
    for flag, formats in (("input", precisions.inputs), ("output", precisions.outputs)):
        # TensorRT 8 counts a list of the outputs' formats against the inputs.
        listed = formats[:1] if len(set(formats)) == 1 else formats
        options.append(f"--{flag}IOFormats={','.join(_spelled(each, trtexec) for each in listed)}")
    if pinned := [*precisions.fp16, *precisions.fp16_for_io]:
        options += ["--precisionConstraints=prefer", _pins(pinned)]
    replaced = {each.partition("=")[0] for each in extra}
    return [
        trtexec.path,
        *(each for each in options if each.partition("=")[0] not in replaced),
        *map(_respelled, extra),
    ]


def _respelled(option: str) -> str:
    """A user's option, such that every release takes it as it was meant."""
    flag, _, value = option.partition("=")
    if flag == memory_pools.FLAG:
        return f"{flag}={memory_pools.in_mebibytes(value)}"
    return option


def _pins(nodes: Sequence[Node]) -> str:
    option = "--layerPrecisions=" + ",".join(f"{node.name}:fp16" for node in nodes)
    if len(option.encode()) >= _MAX_ARGUMENT_BYTES:
        raise UnavailableError(
            f"the names of the {len(nodes):,} layers in fp16 are too long for trtexec's one "
            "argument, which Linux limits to 128 KiB",
            "Keep fewer layers in fp16, give them shorter names, or build it all in fp16.",
        )
    return option


def _for_a_loadable(trtexec: Trtexec) -> list[str]:
    if _STANDALONE in trtexec.flags:
        return [_STANDALONE]
    if {"--safe", "--buildOnly"} <= trtexec.flags:
        return ["--safe", "--buildOnly"]
    raise UnavailableError(
        f"{trtexec.path} has no {_STANDALONE}", "Use JetPack's own, or name another with --trtexec."
    )


def _spelled(io: PortFormat, trtexec: Trtexec) -> str:
    if trtexec.release.is_strongly_typed:
        return io.layout
    is_stock_8_5 = _STANDALONE not in trtexec.flags
    return f"{io.precision}:{'chw4' if is_stock_8_5 and io.layout == 'dla_hwc4' else io.layout}"
