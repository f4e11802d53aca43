"""One link: its inputs, options and tools, and the cache key that covers them all."""

import functools
import os
from collections.abc import Sequence

from dlatool.errors import UnavailableError
from dlatool.linker.cache import Cache, key_of
from dlatool.linker.inputs import DEVICE_RUNTIME, Input
from dlatool.linker.options import LinkOptions
from dlatool.native.toolchain import toolkit

_COMPILERS_SETTINGS = (
    *toolkit.NVCC_FLAGS,
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDA_HOME",
    "CUDA_PATH",
)


class LinkJob:
    """Holds everything that one link needs: its inputs, options, cache and tools."""

    def __init__(
        self,
        inputs: Sequence[Input],
        options: LinkOptions,
        cache: Cache,
        parallel: int | None = None,
        cuda: int | None = None,
        nvjitlink: str | None = None,
    ) -> None:
        self.options = options
        self.cache = cache
        self.parallel = parallel or len(os.sched_getaffinity(0))
        if nvjitlink:
            self.linker = _chosen_linker(nvjitlink)
        else:
            self.linker = toolkit.require_library("nvjitlink", cuda)
        self.major = cuda or self.linker.major
        # The host's linker must find the same device runtime, and will look in the toolkit.
        self.toolkit = toolkit.find_stub_toolkit(self.major) if options.emit == "object" else None
        # The device runtime is linked only if a kernel needs it, even if it is an input.
        runtimes = [file.name for file in inputs if os.path.basename(file.name) == DEVICE_RUNTIME]
        self.device_runtime: str | None
        if runtimes:
            self.device_runtime = runtimes[0]
        else:
            self.device_runtime = toolkit.find_device_runtime(self.linker, self.toolkit)
        self.inputs = _distinct([file for file in inputs if file.name not in runtimes])
        self.source_names = [file.name for file in self.inputs if file.kind == "source"]

    @property
    def paths(self) -> list[str]:
        paths = (member.path for given in self.inputs for member in given.flattened())
        return list(dict.fromkeys(filter(None, paths)))

    def library(self, name: str) -> toolkit.Tool:
        return toolkit.require_library(name, self.major)

    @functools.cached_property
    def linker_release(self) -> str | None:
        """The linker's release, such as "13.0.88". Reading the file is quicker than loading it."""
        return toolkit.release_of(self.linker.path)

    @functools.cached_property
    def nvccs(self) -> list[toolkit.Tool]:
        return [] if self.options.source.is_for_nvrtc else toolkit.find_nvccs(self.major)

    @functools.cached_property
    def compilers(self) -> object:
        """All that decides what becomes of a source, apart from options and headers."""
        host = toolkit.find_host_compiler(self.options.host_compiler)
        tools = [toolkit.find_library("nvrtc", self.major), host, *self.nvccs]
        # The working folder ends up in debug information, and in the paths that the compiler
        # reports for --pre-include and --instantiate.
        source = self.options.source
        is_traced = self.options.debug or self.options.lineinfo
        folder = os.getcwd() if is_traced or source.pre_include or source.instantiate else ""
        settings = list(map(os.environ.get, _COMPILERS_SETTINGS))
        return [tool and tool.identity for tool in tools], self.major, folder, settings

    def key(self) -> str:
        """Compute the cache key. Headers are left out: a stored result lists the ones it read."""
        tools = [self.linker, *toolkit.find_assemblers(self.major)]
        if self.options.emit in ("fatbin", "object"):
            tools.append(self.library("nvfatbin"))
        files = [self.device_runtime, self.toolkit and f"{self.toolkit}/{toolkit.LINK_STUB}"]
        contents: list[object] = []
        for file in self.inputs:
            for member in file.flattened():
                contents += [member.kind, member.data]
        return key_of(
            "link",
            self.options,
            [tool.identity for tool in tools],
            [path and toolkit.identity_of(path) for path in files],
            (self.source_names or self.toolkit) and self.compilers,
            self.source_names,
            [file.is_library for file in self.inputs],
            *contents,
        )


def _chosen_linker(path: str) -> toolkit.Tool:
    if not os.path.isfile(path):
        raise UnavailableError(
            f"there is no library at {path}", "Give --nvjitlink the path of libnvJitLink.so."
        )
    version = os.path.basename(os.path.realpath(path)).partition(".so.")[2].partition(".")[0]
    return toolkit.Tool(path, "--nvjitlink", int(version) if version.isdecimal() else None)


def _distinct(inputs: Sequence[Input]) -> list[Input]:
    """An input given twice counts once. Equal sources in two folders can differ by headers."""
    seen: dict[object, Input] = {}
    for file in inputs:
        folder = os.path.realpath(os.path.dirname(file.name)) if file.kind == "source" else None
        seen.setdefault((folder, *(part.data for part in file.flattened())), file)
    return list(seen.values())
