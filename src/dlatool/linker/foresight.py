"""Scans a source's text for signs that it needs nvcc, before any time goes into NVRTC.

It is only a shortcut. What it misses is found when NVRTC has run, and a false alarm costs no more
than nvcc's time. So it follows every #include, even in a branch that is not taken.
"""

import os
import re
from collections import deque
from collections.abc import Sequence

from dlatool.errors import FileError
from dlatool.files.reading import read_bytes
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.linker.conditions import without_comments
from dlatool.linker.headers import is_the_toolkits
from dlatool.linker.nvrtc_gaps import LAUNCH, gap_in_options, gap_in_text
from dlatool.linker.options import LinkOptions

_INCLUDE = r'#[ \t]*include[ \t]*("[^"\n]+"|<[^<>\n]+>)'
_RUNTIME_CALL = r"\bcuda(?:Malloc|Memcpy|Memset|Launch|Free|DeviceSync|\w+Synchronize)\w*\s*\("
_STRING = r'"(?:\\.|[^"\\\n])*"'
_SYSTEM_HEADERS = "/usr/include"


def reason_for_nvcc(
    name: str, text: bytes, options: LinkOptions, nvrtc_folders: Sequence[str]
) -> str | None:
    """Say why the source needs nvcc, if its text shows that.

    `nvrtc_folders` hold the headers that NVRTC is given besides the user's.
    """
    if gap := gap_in_options(options):
        return gap.reason
    source = options.source
    user_folders = [
        folder
        for folder in (*source.include, *source.system_include)
        if not is_the_toolkits(folder) and not folder.rstrip("/").endswith("/cccl")
    ]
    first_read = (_find(name, ["", *user_folders]) for name in source.pre_include)
    waiting = deque([name, *filter(None, first_read)])
    seen = set(map(os.path.realpath, waiting))
    files = {}
    while waiting:
        path = waiting.popleft()
        try:
            data = text if path == name else read_bytes(path, MAX_FILE_BYTES)
        except FileError:  # the compiler will say so, if it comes to read it
            continue
        code = files[path] = without_comments(data)
        if reason := _host_code_in(code):
            return reason
        for spelled in re.findall(_INCLUDE, code):
            header = spelled[1:-1]
            folders = user_folders
            if spelled.startswith('"'):
                folders = [os.path.dirname(path), *user_folders]
            if found := _find(header, folders):
                if (real := os.path.realpath(found)) not in seen:
                    seen.add(real)
                    waiting.append(found)
            elif _is_host_header(header) and not _find(header, nvrtc_folders):
                return f"it includes {spelled}, which NVRTC does not have"
    gap = gap_in_text(files, options)
    return gap and gap.reason


def _host_code_in(code: str) -> str | None:
    if LAUNCH not in code and not re.search(_RUNTIME_CALL, code):
        return None
    code = re.sub(_STRING, "", code)
    if LAUNCH in code:
        return "it launches a kernel"
    return "it calls the CUDA runtime" if re.search(_RUNTIME_CALL, code) else None


def _is_host_header(header: str) -> bool:
    """Tell whether the C or C++ library has it. Another platform's windows.h does not count."""
    return bool(re.fullmatch(r"[a-z_]+", header) or _find(header, [_SYSTEM_HEADERS]))


def _find(header: str, folders: Sequence[str]) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, header) for folder in folders)), None)
