"""Which CUDA a link uses. A driver refuses the code of a later major version than its own."""

import os
import re

from dlatool import messages
from dlatool.errors import LinkError, UnavailableError, UsageError
from dlatool.formats.arch import OLDEST_IN_CUDA_13, parse_arch
from dlatool.linker.result import LinkResult
from dlatool.native.board.releases import DEFAULT_RELEASE, RELEASES
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.native.toolchain import toolkit
from dlatool.service.link.request import LinkRequest

_BOARDS = ("orin", "xavier")
_LAST_ARCH_OF_JETPACK_6 = 90
_LAST_PTX_OF_JETPACK_6 = (8, 5)
_LAST_PTX_OF_CUDA_12 = (8, 8)


def with_cuda_version(request: LinkRequest) -> LinkRequest:
    """The request with `cuda` and `jetpack` filled in, where its flags or this machine tell."""
    if request.jetpack:
        return _for_jetpack(request, request.jetpack, f"--jetpack {request.jetpack}")
    if request.cuda:
        return request
    archs = [text.lower() for text in request.arch]
    if "native" in archs or _is_a_board():
        return request._replace(cuda=_cuda_for_this_driver())
    boards = [text for text in archs if text in _BOARDS]
    if boards:
        return _for_jetpack(request, DEFAULT_RELEASE.jetpack, f"--arch {boards[0]}")
    return request


def check_cuda_version(request: LinkRequest, result: LinkResult, emit: str) -> None:
    """Refuse a result that is not for the CUDA which `with_cuda_version` chose."""
    major = result.linker_version[0]
    if request.cuda not in (None, major):
        raise UsageError(
            f"{request.nvjitlink} is from CUDA {major}, but this link is for CUDA {request.cuda}",
            f"Leave out --nvjitlink, or give --cuda {major} in place of any --jetpack.",
        )
    has_ptx = emit == "ptx" or any(arch.startswith("compute_") for arch in result.archs)
    if request.cuda != 12 or not has_ptx:
        return
    # Machine code runs on any driver of its major version, and PTX on no older one.
    stated = re.findall(rb"\.version\s+(\d{1,4})\.(\d{1,4})", result.data)
    newest = max(((int(first), int(second)) for first, second in stated), default=(0, 0))
    if newest > (_LAST_PTX_OF_JETPACK_6 if request.jetpack else _LAST_PTX_OF_CUDA_12):
        driver = f"JetPack {request.jetpack}" if request.jetpack else "CUDA 12"
        raise LinkError(
            f"the output would hold PTX {newest[0]}.{newest[1]}, which {driver}'s driver refuses",
            messages.with_command(
                "Give dlatool the source instead, and install the cu12 extra, for CUDA 12.6:",
                toolkit.install_command(toolkit.CUDA_12_PACKAGES),
            ),
        )


def _for_jetpack(request: LinkRequest, jetpack: int, flag: str) -> LinkRequest:
    """`flag` is the one that chose this JetPack."""
    cuda = RELEASES[jetpack].cuda
    if request.cuda not in (None, cuda):
        raise UsageError(
            f"{flag} needs CUDA {cuda}, and --cuda {request.cuda} was given", "Leave out --cuda."
        )
    _check_archs(request, cuda, flag)
    if not request.nvjitlink:
        try:
            toolkit.require_library("nvjitlink", cuda)
        except UnavailableError as error:
            other = "" if request.jetpack else "For JetPack 7, give --jetpack 7. "
            raise UnavailableError(
                f"{flag} needs CUDA {cuda}'s tools, for JetPack {jetpack}: {error}",
                f"{other}{error.hint}",
            ) from error
    return request._replace(cuda=cuda, jetpack=jetpack)


def _check_archs(request: LinkRequest, cuda: int, flag: str) -> None:
    codes = [code for spec in request.gencode for code in spec.codes]
    for arch in filter(None, map(parse_arch, (*request.arch, *request.code, *codes))):
        if cuda == 12 and arch.number > _LAST_ARCH_OF_JETPACK_6:
            raise UsageError(
                f"{flag} means CUDA 12.6, which cannot build for {arch}",
                "Use --jetpack 7 for all archs, or link that arch separately.",
            )
        if cuda == 13 and arch.number < OLDEST_IN_CUDA_13:
            raise UsageError(
                f"{flag} means CUDA 13, which cannot build for {arch}",
                "Leave out --jetpack, or link that arch separately.",
            )


def _is_a_board() -> bool:
    has_cudla = any(
        os.path.exists(f"{folder}/libcudla.so.1") for folder, _ in toolkit.library_folders()
    )
    return has_cudla or bool(sign_of_tegra())


def _cuda_for_this_driver() -> int | None:
    """None if the driver takes the newest, or if there is no driver to ask."""
    from dlatool.native.cuda.devices import driver_version

    version = driver_version()
    if version is None or version[0] >= max(toolkit.MAJOR_VERSIONS):
        return None
    if version[0] not in toolkit.MAJOR_VERSIONS:
        raise UnavailableError(
            f"this driver has CUDA {version[0]}.{version[1]}, and link needs 12 or later",
            "Upgrade the driver; on JetPack 5, install CUDA 12's cuda-compat package. "
            "To link for another machine, give --cuda 12.",
        )
    return version[0]
