"""What `dlatool link` is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.linker.options import LinkOptions, SourceOptions
from dlatool.options.nvcc_values import Gencode
from dlatool.options.option import Given, record

STDOUT = "/dev/stdout"


class LinkRequest(NamedTuple):
    inputs: tuple[str, ...]
    options: LinkOptions
    given: Given  # for saying which had no effect
    output: str | None = None
    arch: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    gencode: tuple[Gencode, ...] = ()
    emit: str | None = None
    language: str | None = None  # -x
    libraries: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()
    response_files: tuple[str, ...] = ()
    jobs: int | None = None
    no_cache: bool = False
    depfile: str | None = None
    depfile_target: str | None = None
    all_dependencies: bool = False  # -MD
    own_dependencies: bool = False  # -MMD
    werror: bool = False
    no_warnings: bool = False
    jetpack: int | None = None
    cuda: int | None = None
    nvjitlink: str | None = None


def link_request(
    inputs: Sequence[str], given: Given, response_files: Sequence[str] = ()
) -> LinkRequest:
    kinds = given.get("error_kinds", ())
    source = record(
        SourceOptions, given, error_kinds=tuple(each for each in kinds if each != "all-warnings")
    )
    debug = "debug" in given or "host_debug" in given
    if debug and "optimises_debug" in given:
        raise UsageError(
            "dlatool cannot optimise code that has debug information, as -dopt asks",
            "For optimised code with line numbers, use -lineinfo in place of -G and -g.",
        )
    if debug and "debug" not in given:
        # nvcc defines it for -G alone.
        source = source._replace(undefine=("__CUDACC_DEBUG__", *source.undefine))
    return record(
        LinkRequest,
        given,
        inputs=tuple(inputs),
        options=record(LinkOptions, given, source=source, debug=debug),
        given=given,
        response_files=tuple(response_files),
        werror="werror" in given or "all-warnings" in kinds,
        **{name: STDOUT for name in ("output", "depfile") if given.get(name) == "-"},
    )
