"""CUDA driver statuses as errors that name the call, the status and the likely fix."""

from dlatool.errors import DeviceError, DlatoolError, UnavailableError

OUT_OF_MEMORY = 2
_NOT_SUPPORTED = 801

_NO_ACCESS = (
    "This user probably has no access to the GPU. On a Jetson, run "
    "`sudo usermod -aG video,render $USER` and log in again. In a container, use --runtime nvidia."
)
_REINSTALL = (
    "The driver's library and kernel module probably do not match. Reboot, or reinstall them."
)
_TOO_NEW = (
    "The code is damaged, or from a newer CUDA than the driver's. For JetPack 6, link with "
    "--jetpack 6."
)
_BAD_KERNEL = (
    "The kernel probably read or wrote outside its arrays. Check their sizes against the grid; "
    "compute-sanitizer shows the line."
)
_FAULT = "Read dmesg for the driver's report."

# The names are here as well, because a failing driver may not be able to give them.
_UNAVAILABLE = {
    OUT_OF_MEMORY: ("OUT_OF_MEMORY", "Stop other programs that use the GPU or the DLA."),
    34: ("STUB_LIBRARY", "Remove the toolkit's stubs folder from LD_LIBRARY_PATH."),
    46: ("DEVICE_UNAVAILABLE", "Another process probably has exclusive use of the GPU. Stop it."),
    100: ("NO_DEVICE", "Check CUDA_VISIBLE_DEVICES. In a container, use --runtime nvidia."),
    101: ("INVALID_DEVICE", "Choose another --device; `dlatool info` lists them."),
    200: ("INVALID_IMAGE", _TOO_NEW),
    209: ("NO_BINARY_FOR_GPU", "Build the code for this GPU's arch, which `dlatool info` shows."),
    222: ("UNSUPPORTED_PTX_VERSION", _TOO_NEW),
    300: ("INVALID_SOURCE", _TOO_NEW),
    800: ("NOT_PERMITTED", _NO_ACCESS),
    _NOT_SUPPORTED: ("NOT_SUPPORTED", "This driver or GPU lacks that feature."),
    803: ("SYSTEM_DRIVER_MISMATCH", _REINSTALL),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", _REINSTALL),
}
_FAULTS = {
    700: ("ILLEGAL_ADDRESS", _BAD_KERNEL),
    710: ("ASSERT", "An assertion in the kernel failed; its text is above."),
    716: ("MISALIGNED_ADDRESS", _BAD_KERNEL),
    719: ("LAUNCH_FAILED", _BAD_KERNEL),
    702: ("LAUNCH_TIMEOUT", "The system's watchdog ended the kernel. Give each launch less work."),
    911: (
        "EXTERNAL_DEVICE",
        "The DLA faulted. Read dmesg, and rebuild the loadable on this JetPack.",
    ),
    999: ("UNKNOWN", _FAULT),
}
_STARTING_CALLS = ("cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain")


class CudaFailure(DlatoolError):
    """A CUDA driver call failed. `status` is the driver's."""


class CudaUnavailable(CudaFailure, UnavailableError):
    """The GPU, the driver or one of its features cannot be used here."""


class CudaFault(CudaFailure, DeviceError):
    """The GPU faulted while it ran some work."""


def cuda_failure(call: str, status: int, name: str | None, text: str | None) -> CudaFailure:
    """Build the error for a driver call. `name` and `text` are the driver's, if it gave any."""
    known_name, hint = (_UNAVAILABLE | _FAULTS).get(status, ("", _FAULT))
    if not name:
        name = f"CUDA_ERROR_{known_name}" if known_name else "an unknown status"
    message = f"{call} failed with {name} ({status})"
    if text:
        message += f": {text}"
    failure: CudaFailure
    # JetPack 6 answers "not supported" to one who cannot open the GPU's render node.
    if call in _STARTING_CALLS and (status not in _UNAVAILABLE or status == _NOT_SUPPORTED):
        failure = CudaUnavailable(message, _NO_ACCESS)
    elif status in _UNAVAILABLE:
        failure = CudaUnavailable(message, hint)
    else:
        failure = CudaFault(message, hint)
    failure.status = status
    return failure
