"""What kind of file a link writes, and the files that it must not write over."""

import os
import re
from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.files import streams
from dlatool.files.reading import read_head
from dlatool.formats import detect
from dlatool.linker.inputs import Input
from dlatool.service.link.request import STDOUT, LinkRequest

_KINDS = {
    **{kind: kind for kind in ("cubin", "ptx", "fatbin")},
    **dict.fromkeys(("o", "obj"), "object"),
    **dict.fromkeys(("h", "hpp", "hh", "hxx", "cuh", "inc", "inl"), "header"),
}
_SOURCES = ("cu", "c", "cc", "cpp", "cxx", "py")
_BANNER = b"/* Written by dlatool link. Do not edit. */\n"
_BYTES_PER_LINE = 24
# A driver reads the image in place, so it must be aligned.
_HEADER = """\
#ifndef DLATOOL_{guard}_H
#define DLATOOL_{guard}_H

/* A {kind}, for cuModuleLoadData or cudaLibraryLoadData. */
static const unsigned char {name}_data[] __attribute__((aligned(16), unused)) = {{
{lines}
}};
static const unsigned long {name}_size __attribute__((unused)) = {size};

#endif
"""


def kind_of_output(request: LinkRequest) -> str | None:
    """Return the kind of file to write. None if neither --emit nor the name says."""
    extension = _extension(request.output or "")
    if extension in ("a", "so", "ltoir") and not request.emit:
        raise UsageError(
            f"dlatool does not write .{extension} files",
            "Name the output *.cubin, *.ptx, *.fatbin, *.o or *.h, or give --emit.",
        )
    kind = request.emit or _KINDS.get(extension)
    if kind == "ptx" and request.options.lto is False:
        raise UsageError("PTX can be written only by an LTO link", "Remove --no-lto.")
    return kind


def check_object_inputs(inputs: Sequence[Input]) -> None:
    if not any(file.kind in ("object", "archive") for file in inputs):
        raise UsageError(
            "a .o output needs host objects to device-link, and no input is a host object",
            "dlatool compiles no host code, so build the objects with nvcc -dc. "
            "For device code alone, "
            "write a .cubin or a .fatbin, or give --emit.",
        )


def check_destination(request: LinkRequest, kind: str | None, depfile: str | None) -> None:
    """Refuse to overwrite the user's own files, as after a forgotten name after -o."""
    for path in filter(None, (request.output, depfile)):
        extension = _extension(os.path.realpath(path))
        is_header = _KINDS.get(extension) == "header"
        if extension in _SOURCES or (is_header and path == depfile):
            raise UsageError(
                f"{path} has the name of a source file, so it cannot be an output",
                "Check that -o and -MF are each followed by a name for the output.",
            )
        is_named_as_output = path == depfile or (extension in _KINDS and not is_header)
        if not is_named_as_output and _is_foreign_text(path):
            raise UsageError(
                f"{path} is a text file that dlatool did not write, and would be overwritten",
                "Choose another name, or remove that file first.",
            )
    if request.output == STDOUT and kind not in ("ptx", "header"):
        descriptor = streams.own_descriptor(STDOUT)
        if descriptor is not None and os.isatty(descriptor):
            raise UsageError(
                "the output is binary, and stdout is a terminal", "Redirect stdout, or name a file."
            )


def as_header(data: bytes, kind: str, path: str | None) -> bytes:
    """The array is named after the file, as kernels_data for kernels.h."""
    stem = "kernels" if path in (None, STDOUT) else os.path.splitext(os.path.basename(str(path)))[0]
    name = re.sub(r"^(?=\d)", "kernels_", re.sub(r"\W", "_", stem, flags=re.ASCII))
    rows = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    lines = "\n".join(f"0x{row.hex(',').replace(',', ',0x')}," for row in rows)
    text = _HEADER.format(guard=name.upper(), kind=kind, name=name, lines=lines, size=len(data))
    return _BANNER + text.encode()


def _extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _is_foreign_text(path: str) -> bool:
    if not os.path.isfile(path) or streams.is_stream(path):
        return False
    head = read_head(path, detect.HEAD_BYTES)
    return detect.identify(head) == detect.TEXT and not head.startswith(_BANNER)
