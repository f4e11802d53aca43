"""Where the CUDA toolkit's pieces are: in NVIDIA's wheels, or in an installed toolkit.

This looks at files and loads nothing, because a cached link needs the tools' identity and has no
time for more.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UnavailableError

MAJOR_VERSIONS = (13, 12)
NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")  # in the environment
LINK_STUB = "bin/crt/link.stub"
# As in the cu12 extra. A checkout, which the extra's own name would need, may be long gone.
CUDA_12_PACKAGES = (
    "nvidia-cuda-cccl-cu12==12.6.77",
    "nvidia-cuda-nvcc-cu12==12.6.85",
    "nvidia-cuda-nvrtc-cu12==12.6.85",
    "nvidia-cuda-runtime-cu12==12.6.77",
    "nvidia-nvfatbin-cu12==12.6.77",
    "nvidia-nvjitlink-cu12==12.6.85",
)

# Each library's file name, and its wheel's folder before CUDA 13 gave them all the same one.
_LIBRARIES = {
    "nvjitlink": ("libnvJitLink.so", "nvjitlink"),
    "nvrtc": ("libnvrtc.so", "cuda_nvrtc"),
    "nvfatbin": ("libnvfatbin.so", "nvfatbin"),
}
_DEBIAN = "/usr/lib/nvidia-cuda-toolkit"
_SYSTEM_FOLDERS = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
)


class Tool(NamedTuple):
    """Says where a toolkit library or program is, and how it was found."""

    path: str
    found_via: str
    major: int | None = None  # the CUDA version, where the file's name tells

    @property
    def identity(self) -> tuple[str, int, int]:
        return identity_of(self.path)


def identity_of(path: str) -> tuple[str, int, int]:
    """Return values that change when a file is replaced. Libraries report no patch level."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def release_of(path: str) -> str | None:
    """Read a release, such as "13.0.88", from the banner inside ptxas or nvJitLink."""
    import mmap

    banner = b"Cuda compilation tools, release "
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            # It is with the constants, which come after 100 MB of code.
            position = len(data)
            while (position := data.rfind(banner, 0, position)) >= 0:
                if found := re.search(rb", V(\d+\.\d+\.\d+)", data[position : position + 64]):
                    return found[1].decode()
    except (OSError, ValueError):
        pass
    return None


def find_library(name: str, major: int | None = None) -> Tool | None:
    """Find a library of one CUDA version, or of any: first in wheels, and then in toolkits."""
    stem, old_wheel = _LIBRARIES[name]
    versions = (major,) if major else MAJOR_VERSIONS
    places = []
    for version in versions:
        places += [(folder, "wheel", version) for folder in _wheels(version, old_wheel, "lib")]
    for folder, via in library_folders():
        places += [(folder, via, version) for version in versions]
    for folder, via, version in places:
        path = f"{folder}/{stem}.{version}"
        if os.path.isfile(path):
            return Tool(path, via, version)
    return None


def require_library(name: str, major: int | None = None) -> Tool:
    if tool := find_library(name, major):
        return tool
    stem = _LIBRARIES[name][0]
    package = f"nvidia-{'cuda-nvrtc' if name == 'nvrtc' else name}"
    install = install_command(CUDA_12_PACKAGES if major == 12 else [package])
    what = "the cu12 extra" if major == 12 else "its wheel"
    raise UnavailableError(
        f"cannot find {stem}.{major}" if major else f"cannot find {stem}",
        messages.with_command(
            "On a Jetson, install JetPack's CUDA toolkit or set CUDA_HOME. "
            f"On a PC, install {what}:",
            install,
        ),
    )


def install_command(packages: Sequence[str]) -> str:
    """Write a command that installs into dlatool's own environment.

    Under pipx that is not the shell's environment, and it may have no pip.
    """
    import importlib.util
    import shlex

    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])


def library_folders() -> list[tuple[str, str]]:
    """List the library folders outside wheels, each with how it was found."""
    chosen = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    folders = [(folder, "LD_LIBRARY_PATH") for folder in chosen if folder]
    folders += [(f"{root}/{lib}", via) for root, via in _toolkits() for lib in ("lib64", "lib")]
    return folders + [(folder, "system") for folder in _SYSTEM_FOLDERS]


def find_assemblers(major: int | None) -> list[Tool]:
    """Every ptxas in sight."""
    return _programs("ptxas", [*_wheel_programs(major), *_toolkit_programs(), *_on_the_path()])


def find_nvccs(major: int | None) -> list[Tool]:
    """Every nvcc in sight, first the one that the user's own builds run."""
    return _programs("nvcc", [*_on_the_path(), *_toolkit_programs(), *_wheel_programs(major)])


def find_host_compiler(named: str | None) -> Tool | None:
    """As nvcc finds it. -ccbin may name a program, or the folder of gcc."""
    named = named or os.environ.get("NVCC_CCBIN") or "gcc"
    folder, name = (named, "gcc") if os.path.isdir(named) else os.path.split(named)
    return next(iter(_programs(name, [(folder, "-ccbin")] if folder else _on_the_path())), None)


def find_stub_toolkit(major: int | None) -> str | None:
    """The folder of the toolkit that the user's nvcc belongs to, which has `LINK_STUB`."""
    roots = [os.path.realpath(nvcc.path).removesuffix("/bin/nvcc") for nvcc in find_nvccs(major)]
    # The first may be a script that runs an installed toolkit's.
    roots = [*roots[:1], *(root for root, _ in _toolkits()), _DEBIAN, *roots]
    return next((root for root in roots if os.path.isfile(f"{root}/{LINK_STUB}")), None)


def find_device_runtime(linker: Tool, toolkit: str | None = None) -> str | None:
    """libcudadevrt.a of the linker's major version: the toolkit's if one is given, or its own."""
    folders = [f"{toolkit}/lib64", f"{toolkit}/lib"] if toolkit else []
    folders += [os.path.dirname(os.path.realpath(linker.path))]
    folders += _wheels(linker.major or MAJOR_VERSIONS[0], "cuda_runtime", "lib")
    folders += [folder for folder, _ in library_folders()]
    others = [major for major in (*MAJOR_VERSIONS, 11) if linker.major not in (None, major)]
    for folder in folders:
        # The archive tells no version, but the runtime beside it does.
        is_foreign = any(os.path.exists(f"{folder}/libcudart.so.{major}") for major in others)
        if os.path.isfile(path := f"{folder}/libcudadevrt.a") and not is_foreign:
            return path
    return None


def include_folders(nvrtc: Tool) -> list[str]:
    """The toolkit's headers, such as cuda_fp16.h and CUB, of NVRTC's own version."""
    folders = [
        os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(nvrtc.path))), "include")
    ]
    for wheel in ("cuda_runtime", "cuda_cccl", "cuda_nvcc"):
        folders += _wheels(nvrtc.major or MAJOR_VERSIONS[0], wheel, "include")
    if not any(os.path.isfile(f"{folder}/cuda_fp16.h") for folder in folders):
        folders += [f"{root}/include" for root, _ in _toolkits()][:1]
    with_cccl = (candidate for folder in folders for candidate in (folder, f"{folder}/cccl"))
    return list(
        dict.fromkeys(
            os.path.realpath(candidate) for candidate in with_cccl if os.path.isdir(candidate)
        )
    )


def _programs(name: str, folders: list[tuple[str, str]]) -> list[Tool]:
    found: dict[str, Tool] = {}
    for folder, via in folders:
        if os.access(path := f"{folder}/{name}", os.X_OK):
            found.setdefault(os.path.realpath(path), Tool(os.path.abspath(path), via))
    return list(found.values())


def _wheel_programs(major: int | None) -> list[tuple[str, str]]:
    majors = (major,) if major else MAJOR_VERSIONS
    return [
        (folder, "wheel") for version in majors for folder in _wheels(version, "cuda_nvcc", "bin")
    ]


def _toolkit_programs() -> list[tuple[str, str]]:
    return [(f"{root}/bin", via) for root, via in _toolkits()]


def _on_the_path() -> list[tuple[str, str]]:
    return [(folder, "PATH") for folder in os.environ.get("PATH", "").split(":") if folder]


def _wheels(major: int, old_name: str, part: str) -> Iterator[str]:
    name = old_name if major < 13 else f"cu{major}"
    return (
        f"{site}/nvidia/{name}/{part}"
        for site in sys.path
        if site and os.path.isdir(f"{site}/nvidia")
    )


def _toolkits() -> list[tuple[str, str]]:
    named = [(os.environ.get(name), name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    installed = os.listdir("/usr/local") if os.path.isdir("/usr/local") else []
    versioned = sorted((name for name in installed if name.startswith("cuda-")), reverse=True)
    roots = [*named, *((f"/usr/local/{name}", "toolkit") for name in ("cuda", *versioned))]
    return [(root, via) for root, via in roots if root and os.path.isdir(root)]
