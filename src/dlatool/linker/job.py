"""One link: its inputs, options and tools, and the cache key that covers them all."""

import os
from collections.abc import Sequence

from dlatool.errors import UnavailableError
from dlatool.linker.cache import Cache, key_of
from dlatool.linker.inputs import DEVICE_RUNTIME, Input
from dlatool.linker.options import LinkOptions
from dlatool.native.toolchain import toolkit

_CLOCK_MACROS = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__")
_VERSIONED_HEADERS = ("cuda_fp16.h", "cuda/std/version")


class Job:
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
        self.linker = (
            _chosen_linker(nvjitlink) if nvjitlink else toolkit.require_library("nvjitlink", cuda)
        )
        self.major = cuda or self.linker.major
        # The device runtime adds 32 kernels even where it is unused, so it waits until needed.
        runtimes = [each.name for each in inputs if os.path.basename(each.name) == DEVICE_RUNTIME]
        self.device_runtime = runtimes[0] if runtimes else toolkit.find_device_runtime(self.linker)
        self.inputs = _distinct([each for each in inputs if each.name not in runtimes])
        self.headers: dict[str, bytes] = {}
        self.computes_headers: set[str] = set()  # sources whose headers cannot all be known
        self.source_keys = {
            each.name: self._source_key(each) for each in self.inputs if each.kind == "source"
        }

    @property
    def dependencies(self) -> list[str]:
        paths = (each.path for given in self.inputs for each in given.flattened())
        return list(dict.fromkeys([*filter(None, paths), *self.headers]))

    def library(self, name: str) -> toolkit.Tool:
        return toolkit.require_library(name, self.major)

    def key(self) -> str | None:
        """None if the result must not be cached."""
        if None in self.source_keys.values():
            return None
        tools = [
            self.linker.identity,
            self.device_runtime and toolkit.identity_of(self.device_runtime),
        ]
        tools += [each.identity for each in toolkit.find_assemblers(self.major)]
        if self.options.emit == "fatbin":
            tools.append(self.library("nvfatbin").identity)
        contents = [
            part
            for given in self.inputs
            for each in given.flattened()
            for part in (each.kind, each.data)
        ]
        return key_of("link", self.options, tools, list(self.source_keys.values()), *contents)

    def headers_are_unchanged(self) -> bool:
        """One that was saved during compilation would put a result under the wrong key."""
        sources = (each for each in self.inputs if each.kind == "source")
        return all(self._source_key(each) == self.source_keys[each.name] for each in sources)

    def _source_key(self, source: Input) -> str | None:
        """Covers the source, its headers as they are now, and the compiler."""
        from dlatool.linker.headers import scan_headers

        nvrtc = self.library("nvrtc")
        headers = scan_headers(source.name, source.data, self.options.include, self.options.define)
        self.headers |= headers.contents
        texts = (source.data, *headers.contents.values())
        if not headers.is_complete:
            self.computes_headers.add(source.name)
        if not headers.is_complete or any(
            macro in text for text in texts for macro in _CLOCK_MACROS
        ):
            return None
        versioned = (
            f"{folder}/{name}"
            for folder in toolkit.include_folders(nvrtc)
            for name in _VERSIONED_HEADERS
        )
        tools = [nvrtc.identity, *map(toolkit.identity_of, filter(os.path.isfile, versioned))]
        # Names end up in __FILE__, and the folder in debug information.
        folder = os.getcwd() if self.options.debug or self.options.lineinfo else ""
        return key_of("source", tools, folder, source.name, list(headers.contents), *texts)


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
    for each in inputs:
        folder = os.path.realpath(os.path.dirname(each.name)) if each.kind == "source" else None
        seen.setdefault((folder, *(part.data for part in each.flattened())), each)
    return list(seen.values())
