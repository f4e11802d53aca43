"""The known causes of a failed trtexec, each with the words that show it and what to do."""

from collections.abc import Sequence
from typing import NamedTuple

from dlatool.errors import DlatoolError, LinkError, UnavailableError
from dlatool.native.toolchain.trtexec import INSTALL_THE_COMPILER

NO_CORE = "Cannot create DLA engine"
# In a hint, this stands for the advice on avoiding the node to blame, and {nodes} for its name.
WORKAROUND = "{workaround}"


class FailureCause(NamedTuple):
    """One reason for which trtexec fails."""

    fragments: tuple[str, ...]  # any of these in a line of the log shows it
    hint: str
    error_type: type[DlatoolError] = LinkError


# The more particular come first.
_CAUSES = (
    FailureCause(
        ("Unknown option",),
        "This trtexec lacks that flag. Check any -Xtrtexec option.",
        UnavailableError,
    ),
    FailureCause(
        ("Safety is not supported",),
        "JetPack 5's trtexec needs data/trtexec-dla-standalone-trtv8.5.patch from NVIDIA's "
        "cuDLA-samples. Apply the patch, rebuild trtexec, and name the new program with --trtexec.",
        UnavailableError,
    ),
    FailureCause(("libnvdla_compiler.so",), INSTALL_THE_COMPILER, UnavailableError),
    FailureCause(
        (NO_CORE,),
        "TensorRT finds no DLA here; `dlatool info` tells why. Compile on the board itself.",
        UnavailableError,
    ),
    FailureCause(
        ('no field named "version"',), "dla.onnx is a Git LFS pointer. Run `git lfs pull`."
    ),
    FailureCause(
        ("Calibration table does not match",),
        "trtexec refused the cache's header, though that names trtexec's own version. "
        "Please report this, with the log.",
    ),
    FailureCause(
        ("impossible to read tensor scales",),
        "An int8 input or output has no scale. Build again from the model, with -i DATA.",
    ),
    FailureCause(
        ("Static model does not take explicit shapes",), "Remove -Xtrtexec --shapes; use --shape."
    ),
    FailureCause(
        ("I/O formats for safe DLA capability",), "Remove any I/O format given with -Xtrtexec."
    ),
    FailureCause(
        ("no conformant implementation",),
        "An input or output has a different type or format from its layer. For int8, build again "
        "from the model with --fp16-nodes {nodes}. Remove any I/O format given with -Xtrtexec.",
    ),
    FailureCause(
        ("exceeds maximum allowed size for DLA",), f"A tensor has an axis above 8192. {WORKAROUND}"
    ),
    FailureCause(("less than 4 dimensions",), f"A tensor is not NCHW. {WORKAROUND}"),
    FailureCause(
        ("directly connected to Slice or Concat",),
        f"A Reshape is next to a Slice or a Concat. {WORKAROUND}",
    ),
    FailureCause(
        ("DLA Compile exception",),
        "A convolution probably overflows the DLA's buffer. Fewer channels, a narrower input or "
        f"--int8 would need less room. {WORKAROUND}",
    ),
    FailureCause(("DLA cores do not support", "DLA only supports"), WORKAROUND),
    FailureCause(("is unsupported on DLA", "is not supported on DLA"), WORKAROUND),
    FailureCause(("Unsupported on DLA", "[GpuLayer]"), WORKAROUND),
    FailureCause(("DLA validation failed", "not all layers are running on DLA"), WORKAROUND),
    FailureCause(
        ("only supports symmetric quantization",),
        "Quantise the model again, with every zero point at 0.",
    ),
    FailureCause(
        ("setMemoryPoolLimit",),
        "In -Xtrtexec --memPoolSize, a DLA pool must be a power of two, and 4K or more.",
    ),
    FailureCause(
        ("Failed to parse onnx file",),
        "This TensorRT cannot read the model. Export the model with an older opset, such as 13.",
    ),
    FailureCause(
        ("Cannot deserialize serialized engine",),
        "trtexec went on to run the loadable as an engine. Add -Xtrtexec --skipInference, "
        "or on JetPack 5 -Xtrtexec --buildOnly.",
    ),
)


def find_cause(lines: Sequence[str]) -> tuple[FailureCause, str] | None:
    """Find the most particular cause that some lines of a log show, and the line that shows it."""
    for cause in _CAUSES:
        for line in lines:
            if any(fragment in line for fragment in cause.fragments):
                return cause, line
    return None
