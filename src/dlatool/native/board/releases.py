"""What each JetPack and its TensorRT can do. No other module compares their numbers."""

from typing import NamedTuple


class Release(NamedTuple):
    """A major release of JetPack, with the capabilities that dlatool depends on."""

    jetpack: int
    # The usual TensorRT, as trtexec's banner and a calibration cache's header spell it.
    tensorrt: int
    # The CUDA that `link` uses. JetPack 5 comes with CUDA 11, which has no nvJitLink.
    cuda: int
    needs_cuda_compat: bool = False
    supports_xavier: bool = False
    # Types and scales come from the model's Q/DQ nodes, not from flags and a cache.
    is_strongly_typed: bool = False
    # In a cache, a scale of one asks to fuse two layers. Other releases would round to integers.
    fuses_at_unit_scale: bool = False
    slices_in_int8: bool = True
    # Whether --layerPrecisions reaches only the first slice of a Split.
    pins_only_first_slice: bool = False
    documents_broadcasts: bool = True
    # Div, Pow and others are listed from TensorRT 8.6.12, which not every minor release has.
    has_unconfirmed_operators: bool = False
    # Its DLA has compiled attention and RMSNorm, which no published list has.
    has_unlisted_operators: bool = False


RELEASES = {
    5: Release(
        jetpack=5,
        tensorrt=8502,
        cuda=12,
        needs_cuda_compat=True,
        supports_xavier=True,
        slices_in_int8=False,
        documents_broadcasts=False,
    ),
    6: Release(
        jetpack=6,
        tensorrt=100300,
        cuda=12,
        fuses_at_unit_scale=True,
        pins_only_first_slice=True,
        has_unconfirmed_operators=True,
    ),
    7: Release(
        jetpack=7,
        tensorrt=110401,
        cuda=13,
        is_strongly_typed=True,
        has_unlisted_operators=True,
    ),
}
DEFAULT_RELEASE = RELEASES[6]
XAVIER_RELEASE = RELEASES[5]

_TENSORRT_OF_JETPACK_6_0 = 8602


def release_of_board(version: str | None) -> Release | None:
    """The release of a JetPack version such as "6.2.1", if dlatool supports it."""
    for release in RELEASES.values():
        if (version or "").startswith(str(release.jetpack)):
            return release
    return None


def tensorrt_on_board(release: Release, version: str | None) -> int:
    """The TensorRT to expect of `release`, on a board that has this JetPack version."""
    if release.jetpack == 6 and (version or "").startswith("6.0"):
        return _TENSORRT_OF_JETPACK_6_0
    return release.tensorrt


def needs_render_node(version: str | None) -> bool:
    """Whether CUDA opens /dev/dri/renderD* on this JetPack version."""
    return not (version or "").startswith(("4", "5"))


def supports_only_agx_orin(version: str | None) -> bool:
    """Whether this JetPack version's TensorRT supports the DLA of no other module."""
    return (version or "").startswith("7")


def lacks_dla_support(version: str | None) -> bool:
    """Whether this JetPack version's TensorRT supports no DLA at all."""
    return version in ("7.2", "7.2.1")


def tensorrt_version(tensorrt: int) -> tuple[int, int]:
    """The major and minor version in a banner's number, such as 8502 or 100300."""
    if tensorrt < 10_000:
        return tensorrt // 1000, tensorrt // 100 % 10
    return tensorrt // 10_000, tensorrt // 100 % 100


def release_of_tensorrt(tensorrt: int) -> Release:
    """The release of JetPack that this TensorRT behaves like."""
    version = tensorrt_version(tensorrt)
    if version < (8, 6):
        return RELEASES[5]
    if version < (11, 0):
        return RELEASES[6]
    return RELEASES[7]


def builds_loadables(tensorrt: int) -> bool:
    """Whether this TensorRT can build a loadable. It lost the DLA after 10.7, until 11.4."""
    version = tensorrt_version(tensorrt)
    return (8, 5) <= version <= (10, 7) or version >= (11, 4)


def has_newer_operators(tensorrt: int) -> bool:
    """Whether this TensorRT lists Div, Pow and the other operators that came with 8.6.12."""
    return tensorrt >= 8612


def pads_deconvolutions(tensorrt: int) -> bool:
    """Whether this TensorRT has compiled a ConvTranspose with even padding at stride 1."""
    return tensorrt >= 100300
