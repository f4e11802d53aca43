"""`dlatool link`. Options are spelled as nvcc's too, with one dash."""

import re
from typing import Any

import click

from dlatool.cli import options, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import UsageError

_EXAMPLES = [
    (
        "Link PTX with LTO-IR; the arch comes from the inputs",
        "dlatool link a.ptx b.ltoir -o out.cubin",
    ),
    (
        "Compile and link source for Orin",
        "dlatool link a.cu b.cu --arch orin -o out.cubin --depfile out.d",
    ),
    (
        "One file for two archs",
        "dlatool link a.o -L build -l filters --arch 87 --arch 110 -o out.fatbin",
    ),
]
ARCH_NAMES = (
    "orin",
    "xavier",
    "thor",
    "native",
    "sm_72",
    "sm_75",
    "sm_80",
    "sm_86",
    "sm_87",
    "sm_89",
    "sm_90",
    "sm_100",
    "sm_110",
    "sm_120",
)
_ALWAYS_SO = ("-dlink", "--device-link", "-rdc=true", "-m64")
_NVCC_FLAGS = {f"-{kind}": f"--emit={kind}" for kind in ("cubin", "ptx", "fatbin")}
_RESPONSE_FILES = "dlatool.response_files"


class _WithResponseFiles(WithExamples):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(argument.startswith("@") for argument in args):
            from dlatool.cli.response_files import expand

            args = expand(args, ctx.meta.setdefault(_RESPONSE_FILES, []))
        # So that an `nvcc -dlink` line needs little editing.
        return super().parse_args(
            ctx, [_NVCC_FLAGS.get(each, each) for each in args if each not in _ALWAYS_SO]
        )


def _split(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...]:
    """At commas, as nvcc does, but not inside a demangled name's brackets."""
    if "" in given or not all(value.isprintable() for value in given):
        raise click.BadParameter("it is empty, or is not text")
    parts = ([value] if "<" in value or "(" in value else value.split(",") for value in given)
    return tuple(part for each in parts for part in each if part)


def _words(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(word for part in _split(context, option, given) for word in part.split())


def _gencode_archs(text: str) -> tuple[str, ...]:
    if archs := re.findall(r"(?:sm|lto)_\w+", text.partition("code=")[2]):
        return tuple(archs)
    raise UsageError("it needs machine code, as in arch=compute_87,code=sm_87")


def _nvcc(name: str, *declarations: str, **settings: Any) -> options.Decorator:
    return click.option(f"--{name}", f"-{name}", *declarations, **settings)


def _listed(name: str, text: str) -> options.Decorator:
    return _nvcc(name, multiple=True, callback=_split, metavar="NAME", help=text)


def _float_mode(name: str, text: str) -> options.Decorator:
    return _nvcc(name, type=click.BOOL, metavar="BOOL", help=f"{text}, in source and LTO-IR.")


@click.command(cls=_WithResponseFiles, examples=_EXAMPLES)
@click.argument("inputs", nargs=-1, type=values.PATH, metavar="INPUT... [@FILE]")
@click.option(
    "-o", "--output", type=values.PATH, metavar="OUT", required=True, help="The file to write."
)
@_listed(
    "arch",
    "Such as sm_87, 87, orin, xavier, thor or native. Repeat it for a fatbin. "
    "[default: the inputs']",
)
@_nvcc(
    "gencode",
    multiple=True,
    type=values.Parsed("SPEC", _gencode_archs),
    help="An arch as nvcc takes it: arch=compute_87,code=sm_87.",
)
@click.option(
    "--emit",
    type=click.Choice(["cubin", "ptx", "fatbin"]),
    help="What to write. [default: by OUT's extension]",
)
@click.option(
    "-l", "libraries", multiple=True, callback=_split, metavar="NAME", help="Link libNAME.a."
)
@click.option(
    "-L",
    "library_folders",
    multiple=True,
    type=values.SEARCH_FOLDER,
    help="Look for libraries here.",
)
@click.option(
    "-I",
    "include",
    multiple=True,
    type=values.SEARCH_FOLDER,
    help="Look for a source's headers here.",
)
@click.option("-D", "define", multiple=True, type=values.MACRO, help="Define a macro for sources.")
@_nvcc(
    "std", type=click.Choice(["c++11", "c++14", "c++17", "c++20"]), help="The dialect of sources."
)
@click.option(
    "--lto/--no-lto",
    "-dlto",
    "-lto",
    default=None,
    help="Optimise across inputs. [default: when an input holds LTO-IR]",
)
@click.option(
    "-O", "optimisation", type=click.Choice(["0", "3"]), help="How much to optimise. [default: 3]"
)
@click.option(
    "-Ofc",
    "fast_compile",
    type=click.Choice(["min", "mid", "max"]),
    help="Trade the code's speed for the link's.",
)
@click.option("-g", "-G", "debug", is_flag=True, help="Generate debug information.")
@_nvcc("lineinfo", is_flag=True, help="Generate line information.")
@_nvcc("maxrregcount", type=values.count(1, 255), help="The most registers for a function.")
@_nvcc("use_fast_math", is_flag=True, help="Trade accuracy for speed, in source and LTO-IR.")
@_float_mode("ftz", "Flush denormals to zero")
@_float_mode("prec-div", "Divide exactly")
@_float_mode("prec-sqrt", "Take square roots exactly")
@_float_mode("fmad", "Fuse multiplications and additions")
@_listed("kernels-used", "Keep only kernels that have this in their name.")
@_listed("variables-used", "Keep this variable, and remove others that no code uses.")
@_nvcc("optimize-unused-variables", is_flag=True, help="Remove variables that no code uses.")
@_nvcc(
    "jump-table-density",
    type=values.count(0, 101),
    help="With LTO, the percentage of cases at which a switch becomes a table.",
)
@_nvcc(
    "split-compile",
    type=values.count(0),
    help="Threads for LTO; 0 is all. The output then varies from run to run.",
)
@click.option(
    "-Xptxas",
    "ptxas_options",
    multiple=True,
    callback=_words,
    metavar="OPT",
    help="Pass an option to ptxas.",
)
@click.option(
    "-Xnvvm",
    "nvvm_options",
    multiple=True,
    callback=_words,
    metavar="OPT",
    help="Pass an option to LTO's compiler.",
)
@click.option(
    "-j", "--jobs", type=values.count(1), help="Work on N inputs at once. [default: all cores]"
)
@_nvcc("no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "--depfile",
    "-MF",
    type=values.PATH,
    metavar="FILE",
    help="Write dependencies for make or ninja.",
)
@click.option("--werror", "-Werror", is_flag=True, help="Fail on any warning.")
@click.option("--summary", is_flag=True, help="Show the output's kernels and their resources.")
@click.option(
    "--cuda",
    type=click.Choice([12, 13]),
    help="Link with this CUDA; JetPack 6 needs 12. [default: the newest found]",
)
@click.option("--nvjitlink", type=values.PATH, metavar="PATH", help="Use this libnvJitLink.so.")
@options.common
@click.pass_context
def link(
    context: click.Context, /, summary: bool, output_format: str | None, **params: Any
) -> None:
    """Link device code into a cubin, PTX or a fatbin.

    Inputs are PTX, LTO-IR, cubins, fatbins, host objects, archives and CUDA source (*.cu), in any
    mix. @FILE reads more arguments from a file. It needs no GPU and no toolkit, and is silent on
    success.
    """
    from dlatool.linker.options import LinkOptions
    from dlatool.service.link import link as service

    request = options.record(
        service.LinkRequest,
        params,
        options=options.record(LinkOptions, params),
        arch=(*params["arch"], *(arch for archs in params["gencode"] for arch in archs)),
        response_files=tuple(context.meta.get(_RESPONSE_FILES, ())),
    )
    linking = service.link(request)
    if not summary and not output_format:
        return
    from dlatool.service.link.report import link_report

    report = link_report(linking)

    def view() -> str:
        from dlatool.service.render.device_code import render_link

        return render_link(report)

    show(report, output_format, view)
