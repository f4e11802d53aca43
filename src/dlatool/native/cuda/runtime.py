"""The CUDA runtime of cuda.bindings. dlatool never uses it, but users' own programs do."""

from dlatool.native.cuda.devices import split_version


def query_runtime() -> tuple[tuple[int, int] | None, str, str | None]:
    """Its version, its path, and why it does not start on this driver."""
    from cuda.bindings import runtime

    status, number = runtime.cudaRuntimeGetVersion()
    # Without a usable driver the call fails. The runtime is still the one that it was built with.
    version = split_version(runtime.CUDART_VERSION if int(status) else number)
    status, _ = runtime.cudaGetDeviceCount()
    if not int(status):
        return version, runtime.__file__, None
    name, text = (
        ask(status)[1].decode() for ask in (runtime.cudaGetErrorName, runtime.cudaGetErrorString)
    )
    return version, runtime.__file__, f"{name}: {text}"
