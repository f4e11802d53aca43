"""The options of `link`. Every link imports this module, so it imports nothing heavy.

An option with no help line is one of nvcc's, which `link --help` only lists.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from dlatool.errors import UsageError
from dlatool.linker.options import LinkOptions, SourceOptions
from dlatool.native.board.releases import RELEASES
from dlatool.options import headings, nvcc_values, values
from dlatool.options.fields import Nested, make_record
from dlatool.options.nvcc import nvcc_option
from dlatool.options.nvcc_values import Gencode
from dlatool.options.option import SWITCH, Given, Option
from dlatool.options.values import ValueType, choice, count

STDOUT = "/dev/stdout"


class UnusedOptions(NamedTuple):
    """nvcc's options for steps that dlatool does not have. At most they cause a warning."""

    machine: Annotated[str | None, nvcc_option("-m --machine", choice("64"))] = None
    linker_options: Annotated[
        tuple[str, ...], nvcc_option("-Xlinker --linker-options", nvcc_values.ITEMS)
    ] = ()
    nvlink_options: Annotated[
        tuple[str, ...], nvcc_option("-Xnvlink --nvlink-options", nvcc_values.ITEMS)
    ] = ()
    fatbin_options: Annotated[tuple[str, ...], nvcc_option("-Xfatbin", nvcc_values.ITEMS)] = ()
    cudart: Annotated[str | None, nvcc_option("--cudart", choice("none", "shared", "static"))] = (
        None
    )
    cudadevrt: Annotated[str | None, nvcc_option("--cudadevrt", choice("none", "static"))] = None
    keep: Annotated[bool, nvcc_option("--keep --save-temps")] = False
    keep_dir: Annotated[str | None, nvcc_option("--keep-dir", values.FOLDER)] = None
    compress_mode: Annotated[str | None, nvcc_option("--compress-mode", ValueType("MODE", str))] = (
        None
    )
    no_compress: Annotated[bool, nvcc_option("--no-compress")] = False


class LinkRequest(NamedTuple):
    """What `link` is asked to do."""

    inputs: tuple[str, ...]
    options: Annotated[LinkOptions, Nested(headings.CODE_GENERATION)]
    unused: Annotated[UnusedOptions, Nested()]
    given: Given  # every option, for saying which had no effect
    response_files: tuple[str, ...] = ()
    output: Annotated[
        str | None,
        Option(
            values.path("OUT"),
            "The file to write, or - for stdout.",
            flags="-o --output",
            heading=headings.OUTPUT,
            required=True,
        ),
    ] = None
    emit: Annotated[
        str | None,
        Option(
            choice("cubin", "ptx", "fatbin", "object", "header"),
            "The kind of file to write. [default: from the output's extension]",
            heading=headings.OUTPUT,
        ),
    ] = None
    depfile: Annotated[
        str | None,
        Option(
            values.FILE,
            "Write the output's dependencies to this file, for make or ninja.",
            flags="--depfile -MF",
            heading=headings.OUTPUT,
        ),
    ] = None
    summary: Annotated[
        bool,
        Option(
            SWITCH,
            "Show the output's kernels, and the resources that each uses.",
            heading=headings.OUTPUT,
            is_keyword=False,
        ),
    ] = False
    arch: Annotated[
        tuple[str, ...],
        Option(
            values.NAMES._replace(python_type="str | int"),
            "The GPU to link for, such as sm_87, 87, orin, xavier, thor or native. Repeat it for "
            "a fatbin. On a PC, orin and xavier imply --jetpack 6. [default: that of the inputs]",
            flags="--arch -arch",
            many=True,
            heading=headings.TARGET,
        ),
    ] = ()
    gencode: Annotated[
        tuple[Gencode, ...],
        Option(
            nvcc_values.GENCODE,
            "Choose GPUs as nvcc does. With code=[sm_87,compute_87], a fatbin carries PTX too.",
            flags="--gencode -gencode",
            many=True,
            heading=headings.TARGET,
        ),
    ] = ()
    jetpack: Annotated[
        int | None,
        Option(
            choice(*map(str, RELEASES), convert=int),
            "Link with the CUDA that this JetPack needs: CUDA 12 for 5 and 6, and CUDA 13 for 7.",
            heading=headings.TARGET,
        ),
    ] = None
    cuda: Annotated[
        int | None,
        Option(
            choice("12", "13", convert=int),
            "Link with this release of CUDA. "
            "[default: that of --jetpack or of this board, or else the newest installed]",
            heading=headings.TARGET,
        ),
    ] = None
    libraries: Annotated[
        tuple[str, ...],
        Option(values.NAMES, "Link libNAME.a.", flags="-l", many=True, heading=headings.LINKING),
    ] = ()
    library_folders: Annotated[
        tuple[str, ...],
        Option(
            nvcc_values.FOLDERS,
            "Look in this folder for libraries.",
            flags="-L",
            many=True,
            heading=headings.LINKING,
        ),
    ] = ()
    nvjitlink: Annotated[
        str | None,
        Option(values.path("PATH"), "Use this libnvJitLink.so.", heading=headings.TOOLS),
    ] = None
    jobs: Annotated[
        int | None,
        Option(
            count(0),
            "Work on N inputs at once. [default: 0, which uses every core]",
            flags="-j --jobs",
            heading=headings.GENERAL,
        ),
    ] = None
    no_cache: Annotated[
        bool,
        Option(
            SWITCH,
            "Neither read nor write the link cache.",
            flags="--no-cache -no-cache",
            heading=headings.GENERAL,
        ),
    ] = False
    werror: Annotated[
        bool,
        Option(SWITCH, "Fail on any warning.", flags="--werror -Werror", heading=headings.GENERAL),
    ] = False
    code: Annotated[tuple[str, ...], nvcc_option("-code --gpu-code", nvcc_values.CODES)] = ()
    language: Annotated[str | None, nvcc_option("-x", choice("cu"))] = None
    host_debug: Annotated[bool, nvcc_option("-g --debug")] = False
    optimises_debug: Annotated[str | None, nvcc_option("--dopt", choice("on"))] = None
    no_warnings: Annotated[bool, nvcc_option("-w --disable-warnings")] = False
    depfile_target: Annotated[
        str | None, nvcc_option("-MT --dependency-target-name", values.path("TARGET"))
    ] = None
    all_dependencies: Annotated[bool, nvcc_option("-MD --generate-dependencies-with-compile")] = (
        False
    )
    own_dependencies: Annotated[
        bool, nvcc_option("-MMD --generate-nonsystem-dependencies-with-compile")
    ] = False


def link_request(
    inputs: Sequence[str], given: Given, response_files: Sequence[str] = ()
) -> LinkRequest:
    """Make the request, refusing options that do not go together."""
    to_stdout = {name: STDOUT for name in ("output", "depfile") if given.get(name) == "-"}
    return make_record(
        LinkRequest,
        given,
        inputs=tuple(inputs),
        options=_link_options(given),
        given=given,
        response_files=tuple(response_files),
        werror="werror" in given or "all-warnings" in given.get("error_kinds", ()),
        **to_stdout,
    )


def _link_options(given: Given) -> LinkOptions:
    error_kinds = tuple(kind for kind in given.get("error_kinds", ()) if kind != "all-warnings")
    source = make_record(SourceOptions, given, error_kinds=error_kinds)
    debug = "debug" in given or "host_debug" in given
    if debug and "optimises_debug" in given:
        raise UsageError(
            "-dopt asks to optimise code that has debug information, which dlatool cannot do",
            "For optimised code with line numbers, use -lineinfo in place of -G and -g.",
        )
    if debug and "debug" not in given:
        # nvcc defines this macro for -G, and not for -g.
        source = source._replace(undefine=("__CUDACC_DEBUG__", *source.undefine))
    return make_record(LinkOptions, given, source=source, debug=debug)
