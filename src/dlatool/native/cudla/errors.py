"""cuDLA statuses as errors that name the call, the status and the likely fix.

They are keyed on the number, because the bindings renamed their enum members in 13.5.
"""

from dlatool.errors import DeviceError, DlatoolError, FileError, UnavailableError

_OUR_BUG = "This is likely a bug in dlatool. Please report it, with the output of -v."
_MISMATCH = "libcudla likely does not match this L4T release. Remove a pip or container copy."
_ACCESS = (
    "Likely this module has no DLA, or this user cannot open /dev/nvhost-ctrl-nvdla*. "
    "`dlatool info` tells which."
)
_REBUILD = "Read dmesg, and rebuild the loadable on this JetPack."

_STATUSES: dict[int, tuple[str, type[DlatoolError], str]] = {
    1: ("InvalidParam", UnavailableError, _MISMATCH),
    2: (
        "OutOfResources",
        UnavailableError,
        "Likely memory is short or the core is in heavy use. Stop other DLA programs.",
    ),
    3: ("CreationFailed", UnavailableError, _ACCESS),
    4: ("InvalidAddress", DlatoolError, _OUR_BUG),
    5: ("Os", DeviceError, "A system call failed. Read dmesg."),
    6: ("Cuda", DeviceError, "Likely an earlier CUDA error, or no access to the GPU. Read dmesg."),
    7: ("Umd", DeviceError, "The DLA's runtime refused, likely for want of memory. Read dmesg."),
    8: ("InvalidDevice", DlatoolError, _OUR_BUG),
    9: ("InvalidAttribute", UnavailableError, "This cuDLA is likely too old. Upgrade JetPack."),
    10: ("IncompatibleDlaSWVersion", UnavailableError, _MISMATCH),
    11: ("MemoryRegistered", DlatoolError, _OUR_BUG),
    12: ("InvalidModule", DlatoolError, _OUR_BUG),
    13: (
        "UnsupportedOperation",
        UnavailableError,
        "Likely --device is not the integrated GPU, or this JetPack lacks the feature.",
    ),
    14: ("NvSci", DeviceError, "An NvSci call failed. Read dmesg."),
    15: (
        "DriverNotFound",
        UnavailableError,
        "libnvcudla.so did not load: likely no Jetson, or a container without --runtime nvidia.",
    ),
    0x40000001: ("DlaErrInvalidInput", DeviceError, _REBUILD),
    0x40000002: ("DlaErrInvalidPreAction", DeviceError, _REBUILD),
    0x40000003: ("DlaErrNoMem", DeviceError, _REBUILD),
    0x40000004: ("DlaErrProcessorBusy", DeviceError, _REBUILD),
    0x40000005: ("DlaErrTaskStatusMismatch", DeviceError, _REBUILD),
    0x40000006: (
        "DlaErrEngineTimeout",
        DeviceError,
        "The task timed out. Raise --timeout, or the board's power mode.",
    ),
    0x40000007: ("DlaErrDataMismatch", DeviceError, _REBUILD),
    0x7FFFFFFF: ("Unknown", DeviceError, _REBUILD),
}
_UMD = 7
_FIRST_HARDWARE_FAULT = 0x40000001
_OPENING_CALLS = ("cudlaGetVersion", "cudlaDeviceGetCount", "cudlaCreateDevice")
_NVSCI_CALLS = ("cudlaImportExternal", "cudlaGetNvSciSyncAttributes")
_NO_STANDALONE = "Likely cuDLA cannot use this board's NvSci. Use --mode hybrid."


class DlaFault(DeviceError):
    """What a handle says of its own task, as opposed to what follows from it elsewhere."""


def cudla_failure(call: str, status: int) -> DlatoolError:
    name, kind, hint = _STATUSES.get(status, ("", DeviceError, _REBUILD))
    if call == "cudlaGetLastError" or (
        call == "cudlaSubmitTask" and status >= _FIRST_HARDWARE_FAULT
    ):
        kind = DlaFault
        hint = hint if status >= _FIRST_HARDWARE_FAULT else _REBUILD
    elif call == "cudlaModuleLoadFromMemory" and status in (1, _UMD):
        kind = FileError
        hint = (
            "It is likely a TensorRT engine (`dlatool build` makes a loadable), damaged, "
            "or built for another chip or JetPack."
        )
    elif call.startswith(_NVSCI_CALLS) and status in (1, 9, 13, 14):
        kind, hint = UnavailableError, _NO_STANDALONE
    elif call in _OPENING_CALLS and kind is not UnavailableError and status < _FIRST_HARDWARE_FAULT:
        kind, hint = UnavailableError, _ACCESS
    number = f"{status:#x}" if status >= _FIRST_HARDWARE_FAULT else str(status)
    verb = "reports" if call == "cudlaGetLastError" else "failed with"
    error = kind(
        f"{call} {verb} {f'cudlaError{name}' if name else 'an unknown status'} ({number})", hint
    )
    error.status = status
    return error
