"""What the driver says of each GPU."""

import contextlib
from dataclasses import dataclass

from dlatool.errors import DlatoolError
from dlatool.native.cuda import attributes
from dlatool.native.cuda.context import Context
from dlatool.native.cuda.devices import arch_of
from dlatool.native.cuda.driver import started_driver
from dlatool.process.resources import Resources

# A driver may be newer than the bindings, and know attributes that they have no name for.
_UNNAMED_ATTRIBUTES_TRIED = 32


@dataclass(frozen=True, slots=True)
class Gpu:
    """Describes one GPU. A figure that the driver does not give is None."""

    index: int
    name: str
    compute_capability: str
    memory_bytes: int
    free_memory_bytes: int | None
    multiprocessors: int | None
    clock_hz: int | None
    memory_clock_hz: int | None
    memory_bandwidth_bytes_per_s: int | None
    integrated: bool
    memory_pools: bool
    attributes: dict[str, int] | None = None


def read_gpus(with_attributes: bool) -> list[Gpu]:
    return [
        read_gpu(index, with_attributes)
        for index in range(started_driver().call("cuDeviceGetCount"))
    ]


def read_gpu(index: int, with_attributes: bool = False) -> Gpu:
    driver = started_driver()
    device = driver.call("cuDeviceGet", index)
    arch = arch_of(index)
    clock = _attribute_or_none(device, attributes.CLOCK_KHZ)
    memory_clock = _attribute_or_none(device, attributes.MEMORY_CLOCK_KHZ)
    is_integrated = bool(_attribute_or_none(device, attributes.INTEGRATED))
    # A Tegra's clock and width are not its memory's: they give 40 GB/s for a 204.8 GB/s module.
    bus_bits = None if is_integrated else _attribute_or_none(device, attributes.BUS_BITS)
    bandwidth = None
    if memory_clock and bus_bits:
        # Memory moves data on both edges of its clock.
        bandwidth = 2 * memory_clock * 1000 * bus_bits // 8
    return Gpu(
        index=index,
        name=driver.device_name(device),
        compute_capability=f"{arch.major}.{arch.number % 10}",
        memory_bytes=driver.call("cuDeviceTotalMem", device),
        free_memory_bytes=_free_memory(index),
        multiprocessors=_attribute_or_none(device, attributes.MULTIPROCESSORS),
        clock_hz=clock * 1000 if clock else None,
        memory_clock_hz=memory_clock * 1000 if memory_clock else None,
        memory_bandwidth_bytes_per_s=bandwidth,
        integrated=is_integrated,
        memory_pools=bool(_attribute_or_none(device, attributes.MEMORY_POOLS)),
        attributes=_every_attribute(device) if with_attributes else None,
    )


def _attribute_or_none(device: int, code: int) -> int | None:
    with contextlib.suppress(DlatoolError):
        return started_driver().attribute(device, code)
    return None


def _free_memory(index: int) -> int | None:
    """This needs a context, which a full or exclusive GPU refuses."""
    with contextlib.suppress(DlatoolError), Resources() as resources:
        return Context(index, resources).free_memory()
    return None


def _every_attribute(device: int) -> dict[str, int]:
    from cuda.bindings.driver import CUdevice_attribute

    names = {
        int(attribute): attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_").lower()
        for attribute in CUdevice_attribute
    }
    end = max(names)  # the enum's MAX, which is no attribute
    names |= {code: f"attribute_{code}" for code in range(end, end + _UNNAMED_ATTRIBUTES_TRIED)}
    values = ((name, _attribute_or_none(device, code)) for code, name in names.items())
    return {name: value for name, value in values if value is not None}
