"""The options of `link`. Most are spelled as nvcc's too, with one dash."""

from dlatool.options import nvcc_values, values
from dlatool.options.option import Option
from dlatool.options.values import NAMES, TOOL_OPTIONS, ValueType, choice, count


def _nvcc(name: str, value: ValueType | None, text: str, many: bool = False) -> Option:
    return Option(f"--{name} -{name}", value, text, many)


def _float_mode(name: str, text: str) -> Option:
    return _nvcc(name, values.TRUTH, f"{text}, in source and LTO-IR.")


KINDS_OF_OUTPUT = ("cubin", "ptx", "fatbin", "object", "header")
OUTPUT = Option("-o --output", values.path("OUT"), "The file to write, or - for stdout.")
SUMMARY = Option("--summary", None, "Show the output's kernels and their resources.")

LINK = (
    OUTPUT,
    _nvcc(
        "arch",
        NAMES,
        "Such as sm_87, 87, orin, xavier, thor or native. Repeat it for a fatbin. "
        "On a PC, orin and xavier imply --jetpack 6. "
        "[default: the inputs']",
        many=True,
    ),
    _nvcc(
        "gencode",
        nvcc_values.GENCODE,
        "As for nvcc. With arch=compute_87,code=[sm_87,compute_87] a fatbin carries PTX too.",
        many=True,
    ),
    Option("--emit", choice(*KINDS_OF_OUTPUT), "What to write. [default: by OUT's extension]"),
    Option("-l", NAMES, "Link libNAME.a.", many=True, alias="libraries"),
    Option(
        "-L", nvcc_values.FOLDERS, "Look for libraries here.", many=True, alias="library_folders"
    ),
    Option(
        "-I", nvcc_values.FOLDERS, "Look for a source's headers here.", many=True, alias="include"
    ),
    Option("-D", nvcc_values.MACROS, "Define a macro for sources.", many=True, alias="define"),
    Option(
        "--pre-include -include",
        nvcc_values.FILES,
        "Read this header before each source.",
        many=True,
    ),
    _nvcc(
        "std",
        choice("c++03", "c++11", "c++14", "c++17", "c++20", "c++23"),
        "The dialect of sources.",
    ),
    Option(
        "--instantiate",
        nvcc_values.KERNEL,
        "Build a template kernel, such as 'scale<float, 4>'.",
        many=True,
    ),
    Option(
        "--compiler",
        choice("auto", "nvrtc", "nvcc"),
        "What compiles sources. [default: auto, which is NVRTC unless a source needs nvcc]",
    ),
    Option(
        "--lto/--no-lto -dlto -lto",
        None,
        "Optimise across inputs. [default: when an input holds LTO-IR]",
    ),
    Option(
        "-O",
        choice("0", "1", "2", "3"),
        "0 leaves device code unoptimised; the others are alike.",
        alias="optimisation",
    ),
    Option(
        "-Ofc",
        choice("0", "min", "mid", "max"),
        "Trade the code's speed for the link's.",
        alias="fast_compile",
    ),
    Option("-G", None, "Generate debug information, and do not optimise.", alias="debug"),
    _nvcc("lineinfo", None, "Generate line information."),
    _nvcc("maxrregcount", count(0, 255), "The most registers for a function."),
    _nvcc("use_fast_math", None, "Trade accuracy for speed, in source and LTO-IR."),
    _float_mode("ftz", "Flush denormals to zero"),
    _float_mode("prec-div", "Divide exactly"),
    _float_mode("prec-sqrt", "Take square roots exactly"),
    _float_mode("fmad", "Fuse multiplications and additions"),
    _nvcc("kernels-used", NAMES, "Keep only kernels that have this in their name.", many=True),
    _nvcc(
        "variables-used",
        NAMES,
        "Keep this variable, and remove others that no code uses.",
        many=True,
    ),
    _nvcc("optimize-unused-variables", None, "Remove variables that no code uses."),
    _nvcc(
        "jump-table-density",
        count(0, 101),
        "With LTO, the percentage of cases at which a switch becomes a table.",
    ),
    _nvcc(
        "split-compile",
        count(0),
        "Threads for LTO; 0 is all. The output then varies from run to run.",
    ),
    Option("-Xptxas", TOOL_OPTIONS, "Pass an option to ptxas.", many=True, alias="ptxas_options"),
    Option(
        "-Xnvvm", TOOL_OPTIONS, "Pass an option to LTO's compiler.", many=True, alias="nvvm_options"
    ),
    Option("-Xnvrtc", TOOL_OPTIONS, "Pass an option to NVRTC.", many=True, alias="nvrtc_options"),
    Option("-j --jobs", count(0), "Work on N inputs at once. [default: 0, which is all cores]"),
    _nvcc("no-cache", None, "Neither read nor write the cache."),
    Option("--depfile -MF", values.FILE, "Write dependencies for make or ninja."),
    Option("--werror -Werror", None, "Fail on any warning."),
    SUMMARY,
    Option(
        "--jetpack",
        choice("5", "6", "7", convert=int),
        "Link with the CUDA that this JetPack needs: 12 for 5 and 6, and 13 for 7.",
    ),
    Option(
        "--cuda",
        choice("12", "13", convert=int),
        "Link with this CUDA. [default: the JetPack's or this board's, or else the newest found]",
    ),
    Option("--nvjitlink", values.path("PATH"), "Use this libnvJitLink.so."),
)
