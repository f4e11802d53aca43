"""The CUDA runtime of cuda.bindings. dlatool never uses it, but users' own programs do."""

from dlatool.native.cuda.devices import split_version


def query_runtime() -> tuple[tuple[int, int] | None, str, str | None]:
    """Return the runtime's version, its path, and any reason why it does not start."""
    from cuda.bindings import runtime

    status, number = runtime.cudaRuntimeGetVersion()
    # Without a usable driver the call fails. The runtime is still the one that it was built with.
    version = split_version(runtime.CUDART_VERSION if int(status) else number)
    status, _ = runtime.cudaGetDeviceCount()
    if not int(status):
        return version, runtime.__file__, None
    name = runtime.cudaGetErrorName(status)[1].decode()
    text = runtime.cudaGetErrorString(status)[1].decode()
    return version, runtime.__file__, f"{name}: {text}"
