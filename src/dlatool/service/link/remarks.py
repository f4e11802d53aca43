"""What `dlatool link` says of flags that did not do what they do for nvcc."""

from collections.abc import Iterator

from dlatool.linker.job import LinkJob
from dlatool.linker.result import LinkResult
from dlatool.native.board.releases import RELEASES
from dlatool.options.fields import options_of
from dlatool.service.link.request import LinkRequest

_FOR_ANY_COMPILER = ("include", "define", "undefine", "system_include", "pre_include", "std")
_FOR_SOURCES = (
    *("compiler", "instantiate", "expt_relaxed_constexpr", "extended_lambda", "restrict"),
    *("front_end_options", "diag_suppress", "extra_device_vectorization"),
)
_FOR_CODE = (
    *("kernels_used", "variables_used", "optimize_unused_variables", "ptxas_options", "lto"),
    *("maxrregcount", "debug", "lineinfo", "fast_compile", "split_compile"),
    *("use_fast_math", "ftz", "prec_div", "prec_sqrt", "fmad"),
)
_FOR_THE_HOST = ("host_options", "host_compiler")


def notes_on_flags(request: LinkRequest, job: LinkJob) -> Iterator[str]:
    if job.options.debug and "debug" not in request.given:
        yield (
            "-g builds device code for debugging, as nvcc's -G does, so it is not optimised. "
            "To debug only host code, use -Xcompiler -g"
        )
    elif job.options.optimisation == "0" and not job.options.debug:
        yield "-O0 leaves device code unoptimised. To affect only host code, use -Xcompiler -O0"
    is_for_xavier = "xavier" in map(str.lower, request.arch)
    if request.jetpack and (is_for_xavier or RELEASES[request.jetpack].needs_cuda_compat):
        yield (
            "the output is CUDA 12 code. JetPack 5 loads it only with CUDA 12's cuda-compat package"
        )


def idle_flags(request: LinkRequest, job: LinkJob, result: LinkResult) -> Iterator[str]:
    """Warn of flags that had no effect.

    --werror ignores these warnings, since Makefiles give one set of flags to every step.
    """
    compilers = {source.compiler for source in result.sources}
    # For an object, a Makefile's flags for the host are as much in place as with nvcc.
    is_object = job.options.emit == "object"
    has_host_step = is_object or "nvcc" in compilers
    level = ("optimisation",) if request.options.optimisation in ("1", "2") else ()
    needs = [
        ((*_FOR_ANY_COMPILER, *_FOR_SOURCES), compilers or is_object, "no input is CUDA source"),
        (("nvrtc_options",), "nvrtc" in compilers, "NVRTC compiled no input"),
        ((*_FOR_THE_HOST, *level), has_host_step, "no host code is compiled"),
        (("linker_options", "cudart"), is_object, "no host code is linked"),
        (("nvlink_options", "fatbin_options"), False, "dlatool does not run that tool"),
        (("keep", "keep_dir"), False, "dlatool has no intermediate files"),
        (("compress_mode", "no_compress"), False, "dlatool does not compress fatbins"),
        (("cudadevrt",), False, "libcudadevrt is linked automatically when a kernel needs it"),
        (_FOR_CODE, not result.is_packed, "cubins that are already linked are packed as they are"),
        (("library_folders",), request.libraries, "there is no -l"),
        (("nvvm_options", "jump_table_density"), result.lto, "there is no LTO"),
        (
            ("depfile_target",),
            request.depfile or request.all_dependencies or request.own_dependencies,
            "there is no depfile",
        ),
    ]
    flags = {option.name: option.spellings[0] for option in options_of(LinkRequest)}
    for names, is_met, reason in needs:
        idle = [flags[name] for name in names if name in request.given]
        if idle and not is_met:
            verb = "has" if len(idle) == 1 else "have"
            yield f"{', '.join(idle)} {verb} no effect: {reason}"
    for flag in dict.fromkeys(request.given.get("idle", ())):
        yield f"{flag} has no effect: dlatool has no such step"
    if (kinds := request.options.source.error_kinds) and not has_host_step:
        yield f"-Werror {','.join(kinds)} has no effect: nvcc compiled no input"
    if (passed_on := request.options.source.nvcc_options) and not has_host_step:
        yield f"nvcc compiled no input, so these have no effect: {' '.join(passed_on)}"
    if request.options.source.rdc is False and len(job.inputs) > 1 and compilers:
        yield "-rdc=false has no effect: sources that are linked together must be relocatable"
    codes = (*request.code, *(code for spec in request.gencode for code in spec.codes))
    if job.options.emit == "cubin" and any(code.startswith("compute_") for code in codes):
        yield "a cubin cannot carry the PTX that code=compute_... asks for; a .fatbin can"
