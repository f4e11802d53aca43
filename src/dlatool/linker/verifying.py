"""Whether a link really succeeded, and if not, why, in terms of the user's files."""

import re

from dlatool.errors import LinkError, about
from dlatool.formats.cubin import cubin_variables
from dlatool.formats.device_code import Module
from dlatool.formats.ptx import ptx_variables
from dlatool.linker import diagnostics
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.job import LinkJob
from dlatool.linker.preparing import PreparedInputs
from dlatool.linker.probes import is_library
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.units import Code, ptx_name, read_code
from dlatool.messages import quoted
from dlatool.native.toolchain.compilers import Linked
from dlatool.native.toolchain.demangle import demangle

_UNDEFINED = r"(?:Undefined reference to|Unresolved extern (?:function|variable)) '([^']+)'"
_MISMATCH = r"(?:Prototype|Size) doesn't match for '([^']+)'"
_OTHER_SPACE = r"Memory space doesn't match for '([^']+)'"
_OVERFLOW = (
    r"(?:function '([^']+)'|File) uses too much (shared|global constant) data "
    r"\((0x[\da-f]+) bytes[^)]*?(0x[\da-f]+) max"
)
_MAX_VARIABLES = 8


def verify(job: LinkJob, prepared: PreparedInputs, linked: Linked, remarks: Remarks) -> Code:
    """Return the linked code, or raise an error that says why the link is wrong."""
    arch = prepared.target.arch
    _explain_log(prepared.symbols, linked.log)
    if linked.failed_input is not None:
        code = prepared.codes[linked.failed_input]
        headline = "nvJitLink {}.{} cannot read {}".format(*linked.version, code.name)
        raise diagnostics.failure(headline, linked.log, ptx_name(code), major=job.major)
    # A status of success is not enough: several errors are only printed.
    if linked.data is None or diagnostics.has_error(linked.log):
        raise diagnostics.failure(f"linking for {arch} failed", linked.log, major=job.major)
    texts = [code for code in prepared.codes if code.kind in ("ptx", "ltoir")]
    remarks.take(linked.log, ptx_name(texts[0]) if len(texts) == 1 else None)
    with about("nvJitLink's output"):
        output = read_code("", "ptx" if prepared.target.as_ptx else "cubin", linked.data)
    assert output.module is not None
    _check_output(job, prepared, output.module, remarks)
    return output if prepared.target.as_ptx else output._replace(arch=arch)


def _explain_log(symbols: SymbolTable, log: str) -> None:
    if undefined := list(dict.fromkeys(re.findall(_UNDEFINED, log))):
        raise symbols.undefined_error(undefined)
    if mismatch := re.search(_MISMATCH, log):
        raise symbols.disagreement_error(mismatch[1])
    if twice := re.search(diagnostics.DEFINED_TWICE, log):
        raise symbols.duplicate_error(
            twice[1], [code.name for code in symbols.codes if is_library(code)]
        )
    if other := re.search(_OTHER_SPACE, log):
        owners = [code.name for code in symbols.codes if other[1] in _variables(code, "shared")]
        raise LinkError(
            f"'{demangle(other[1])}' is declared in {symbols.files(symbols.references, other[1])} "
            f"with a different memory space than in {', '.join(owners) or 'its definition'}",
            "Use the same qualifier in both: __device__, __constant__ or __shared__.",
        )
    if overflow := re.search(_OVERFLOW, log):
        raise _overflow_error(symbols, *overflow.groups())


def _overflow_error(
    symbols: SymbolTable, kernel: str | None, memory: str, size: str, limit: str
) -> LinkError:
    space = "shared" if memory == "shared" else "const"
    users = sorted(
        (-size_bytes, demangle(name), code.name)
        for code in symbols.codes
        for name, size_bytes in _variables(code, space).items()
    )
    lines = [
        f"  {file}: '{name}', {-negated:,} bytes" for negated, name, file in users[:_MAX_VARIABLES]
    ]
    needed = int(size, 16)
    allowed = int(limit, 16)
    needs = f"needs {needed:,} bytes of {memory.split()[-1]} memory, and the limit is {allowed:,}"
    use = symbols.defined("kernel").get(kernel or "")
    subject = "the program"
    if use:
        subject = f"'{demangle(use.symbol.name)}' of {use}, with what it calls,"
    if space == "shared":
        remedy = "make one of them extern __shared__, and give its size at the launch"
    else:
        remedy = "make the largest __device__ instead of __constant__"
    return LinkError(
        "\n".join([f"{subject} {needs}. The largest variables are:", *lines]),
        f"Shrink them by {needed - allowed:,} bytes, or {remedy}.",
    )


def _variables(code: Code, space: str) -> dict[str, int]:
    if code.kind == "cubin":
        return cubin_variables(code.data, space)
    return ptx_variables(code.probe or code.data, space)


def _check_output(job: LinkJob, prepared: PreparedInputs, output: Module, remarks: Remarks) -> None:
    symbols = prepared.symbols
    present = {symbol.name for symbol in output.symbols}
    if lost := [name for name in prepared.kernels if name not in present]:
        origin = symbols.defined("kernel")[lost[0]]
        raise LinkError(
            f"nvJitLink dropped {quoted(map(demangle, lost))} of {origin}",
            "Build the inputs again with -dc. If that does not help, please report it.",
        )
    undefined = [name for name in output.unresolved if not name.startswith("__cudaCDP")]
    if undefined and prepared.target.as_ptx:
        raise symbols.undefined_error(undefined)
    removed = [
        name
        for name in symbols.defined("variable")
        if name in symbols.definitions and name not in present
    ]
    if removed and (job.options.variables_used or job.options.optimize_unused_variables):
        remarks.warn(
            "removed these variables, so the host cannot look them up: "
            f"{quoted(map(demangle, removed))}"
        )
