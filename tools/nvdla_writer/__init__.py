"""Writes loadables for the examples and the tests. It shares no code with dlatool's reader.

Fields that only steer buffering and scheduling are left at zero, so the files are for emulators
and not for hardware.
"""

from nvdla_writer.container import Container, TensorEntry
from nvdla_writer.network import Feature, Lut, Network, Stage

__all__ = ["Container", "Feature", "Lut", "Network", "Stage", "TensorEntry"]
