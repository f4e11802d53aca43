"""A case for each option of `link`, and those of nvcc's that are meant to change nothing."""

from tests.cli.options.case import (
    Case,
    ExitCodes,
    file_names,
    passed_to,
    recorded,
    reported,
    stdout,
    written,
)
from tests.support.device_code import needs_cuda_12

# Taken so that a Makefile's flags work unchanged. Each gets a warning.
WARNED_OF = (
    "-Xlinker=-s",
    "-Xnvlink=-v",
    "-Xfatbin=-v",
    "--cudart=static",
    "--cudadevrt=static",
    "--keep",
    "--keep-dir=.",
    "--compress-mode=size",
    "--no-compress",
)
# These ask for what is always so.
ALWAYS_SO = (
    "-m=64",
    "--m64",
    "--dopt=on",
    "--simt-only",
    "--utf-8",
    "-dlink",
    "--device-link",
    "--shared",
    "-MP",
    "--generate-dependency-targets",
    "--Wno-deprecated-gpu-targets",
    "-forward-unknown-to-host-linker",
)


def handed_on(tool, line, arguments):
    """Options that are the tool's to act on, each with what the tool must be told."""
    return [
        Case(option, line, passed_to(tool, argument), beside=tuple(arguments))
        for option, argument in arguments.items()
    ]


NVRTC = {
    "-I=headers": "headers",
    "-isystem=photos": "photos",
    "-D=A=1": "-DA=1",
    "-U=B": "-UB",
    "--pre-include=headers/name.h": "name.h",
    "--std=c++14": "-std=c++14",
    "--restrict": "-restrict",
    "--extra-device-vectorization": "-extra-device-vectorization",
    "--diag-suppress=177": "-diag-suppress=177",
    "-Xcudafe=--display_error_number": "--display_error_number",
    "-Xnvrtc=--no-source-include": "--no-source-include",
    "--use_fast_math": "-use_fast_math",
    "-rdc=true": "-rdc=true",
}
NVCC = {
    "--expt-relaxed-constexpr": "--expt-relaxed-constexpr",
    "--extended-lambda": "--extended-lambda",
    "--Werror=reorder": "--Werror=reorder",
    "-Xcompiler=-Wall": "-Wall",
    "-ccbin=g++": "g++",
    "--default-stream=per-thread": "-default-stream=per-thread",
    "--ftemplate-depth=500": "-ftemplate-depth=500",
    "--ftemplate-backtrace-limit=5": "-ftemplate-backtrace-limit=5",
    "--diag-error=177": "-diag-error=177",
    "--diag-warn=550": "-diag-warn=550",
    "--static-global-template-stub=false": "-static-global-template-stub=false",
    "--allow-unsupported-compiler": "-allow-unsupported-compiler",
    "--display-error-number": "-err-no",
    "--Wreorder": "-Wreorder",
    "--Wno-deprecated-declarations": "-Wno-deprecated-declarations",
    "--source-in-ptx": "-src-in-ptx",
    "--brief-diagnostics=true": "-brief-diag=true",
    "--optimization-info=inline": "-opt-info=inline",
    "--frandom-seed=1": "-frandom-seed=1",
    "--device-entity-has-hidden-visibility=false": "-device-entity-has-hidden-visibility=false",
    "--device-stack-protector=false": "-device-stack-protector=false",
    "--Wdefault-stream-launch": "-Wdefault-stream-launch",
    "--Wmissing-launch-bounds": "-Wmissing-launch-bounds",
    "--Wext-lambda-captures-this": "-Wext-lambda-captures-this",
    "--no-host-device-initializer-list": "-nohdinitlist",
    "--no-host-device-move-forward": "-nohdmoveforward",
    "--no-exceptions": "-noeh",
    "--keep-device-functions": "-keep-device-functions",
}
NVJITLINK = {
    "-Ofc=min": "-Ofc=min",
    "--lineinfo": "-lineinfo",
    "--maxrregcount=32": "-maxrregcount=32",
    "--ftz=true": "-ftz=1",
    "--prec-div=false": "-prec-div=0",
    "--prec-sqrt=false": "-prec-sqrt=0",
    "--fmad=false": "-fma=0",
    "--jump-table-density=50": "-jump-table-density=50",
    "--split-compile=2": "-split-compile=2",
    "-Xptxas=--warn-on-spills": "--warn-on-spills",
    "-Xnvvm=-opt=3": "-Xnvvm=-opt=3",
}

TO_CUBIN, CUBIN = "-o out/k.cubin", written("k.cubin")
PTX = f"two.ptx {TO_CUBIN}"
OLD_PTX = f"kernel.ptx scale.ptx {TO_CUBIN}"  # which any CUDA takes
LOGGED = f"k.cu --arch=87 {TO_CUBIN} --no-cache --verbose"
UNUSED = f"unused.cu --arch=87 {TO_CUBIN}"
CUDA_12 = (needs_cuda_12,)
LINK = [
    *handed_on("nvrtcCompileProgram", LOGGED, NVRTC),
    *handed_on("nvcc", f"{LOGGED} --compiler=nvcc", NVCC),
    # nvcc refuses it beside its opposite.
    *handed_on("nvcc", f"{LOGGED} --compiler=nvcc", {"--no-display-error-number": "-no-err-no"}),
    *handed_on("nvJitLinkCreate", f"{LOGGED} --lto", NVJITLINK),
    Case("--output=out/other.cubin", "two.ptx", file_names, TO_CUBIN),
    Case("--emit=fatbin", "two.ptx -o out/k", written("k"), "--emit=cubin"),
    Case("--arch=89", PTX, CUBIN),
    Case("--gencode=arch=compute_87,code=sm_89", PTX, CUBIN),
    Case("-code=sm_89", f"{PTX} -arch=compute_87", CUBIN),
    Case("-l=scale", "kernel.ptx -L=libraries -o out/k.cubin", ExitCodes(5, 0)),
    Case("-L=libraries", "kernel.ptx -l=scale -o out/k.cubin", ExitCodes(3, 0)),
    Case("-x=cu", f"source.cpp --arch=87 {TO_CUBIN}", ExitCodes(3, 0)),
    Case("--instantiate=k<1>", f"template.cu --arch=87 {TO_CUBIN}", reported("kernels")),
    Case("--compiler=nvcc", f"{LOGGED} -Iheaders", passed_to("nvrtcCompileProgram", "k.cu")),
    Case("--lto", LOGGED, reported("lto")),
    Case("-O=0", PTX, CUBIN),
    Case("-G", PTX, CUBIN),
    Case("-g", PTX, CUBIN),
    Case("--kernels-used=one", PTX, reported("kernels")),
    Case("--optimize-unused-variables", PTX, CUBIN),
    Case(
        "--variables-used=kept",
        f"two.cu --arch=87 --lto {TO_CUBIN}",
        CUBIN,
        "--variables-used=spare",
    ),
    Case("--jobs=1", f"{OLD_PTX} two.ptx --no-cache", recorded("at once"), "--jobs=2"),
    Case("--no-cache", "two.cu --arch=87 -o out/k.cubin", reported("cached")),
    Case("--depfile=out/k.d", PTX, file_names),
    Case("-MD", PTX, file_names),
    Case("-MMD", PTX, file_names),
    Case("-MT=other", f"{PTX} -MMD", written("k.d")),
    Case("--werror", UNUSED, ExitCodes(0, 5)),
    Case("-w", f"{UNUSED} --werror", ExitCodes(5, 0)),
    Case("--summary", PTX, stdout),
    Case("--jetpack=6", OLD_PTX, reported("nvjitlink"), "--jetpack=7", marks=CUDA_12),
    Case("--cuda=12", OLD_PTX, reported("nvjitlink"), marks=CUDA_12),
    Case(
        "--nvjitlink=cuda12/libnvJitLink.so.12",
        OLD_PTX,
        reported("nvjitlink"),
        marks=CUDA_12,
    ),
    Case("--options-file=flags", PTX, reported("kernels")),
    Case("-forward-unknown-to-host-compiler", f"{PTX} -fPIC", ExitCodes(2, 0)),
    Case("-forward-unknown-opts", f"{PTX} -fPIC", ExitCodes(2, 0)),
]
