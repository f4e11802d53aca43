"""Jetson modules and releases, from NVIDIA's device trees and jetson_stats.

These only explain. Cores are always counted by asking cuDLA.
"""

import re

# The clock of an AGX Orin's DLA in the power mode MAXN.
FASTEST_DLA_MHZ = 1600

# The first part number that is in the device tree decides: its name, and its DLA cores.
MODULES = (
    ("p3767-0000", "Orin NX 16 GB", 2),
    ("p3767-0001", "Orin NX 8 GB", 1),
    ("p3767-0003", "Orin Nano", 0),
    ("p3767-0004", "Orin Nano", 0),
    ("p3767-0005", "Orin Nano", 0),
    ("p3701", "AGX Orin", 2),
    ("p3668", "Xavier NX", 2),
    ("p2888", "AGX Xavier", 2),
    ("p2972", "AGX Xavier", 2),
    ("p3834", "Thor", 0),
    ("tegra264", "Thor", 0),
)

_JETPACKS = {
    "35.1.0": "5.0.2",
    "35.2.1": "5.1",
    "35.3.1": "5.1.1",
    "35.4.1": "5.1.2",
    "35.5.0": "5.1.3",
    "35.6.0": "5.1.4",
    "35.6.1": "5.1.5",
    "35.6.2": "5.1.5",
    "35.6.3": "5.1.5",
    "35.6.4": "5.1.6",
    "36.2.0": "6.0 DP",
    "36.3.0": "6.0",
    "36.4.0": "6.1",
    "36.4.2": "6.1 rev 1",
    "36.4.3": "6.2",
    "36.4.4": "6.2.1",
    "36.4.7": "6.2.1",
    "36.5.0": "6.2.2",
    "38.2.0": "7.0",
    "38.2.1": "7.0",
    "38.2.2": "7.0",
    "38.4.0": "7.1",
    "39.2.0": "7.2",
    "39.2.1": "7.2.1",
    "39.2.2": "7.2.2",
}
_JETPACK_MAJORS = {"32": "4", "34": "5", "35": "5", "36": "6", "38": "7", "39": "7"}
_CUDLA_PACKAGES = (("5", "11-4"), ("6.0", "12-2"), ("6", "12-6"), ("7", "13-2"))


def jetpack_of(l4t: str) -> str | None:
    """Map an L4T release to its JetPack. An unknown release counts as the one before it."""
    major = l4t.partition(".")[0]
    before = [release for release in _JETPACKS if _numbers(release) <= _numbers(l4t)]
    if before and (before[-1].startswith(f"{major}.") or major not in _JETPACK_MAJORS):
        return _JETPACKS[before[-1]]
    return _JETPACK_MAJORS.get(major)


def certain_jetpack_of(l4t: str) -> str | None:
    """Map an L4T release to its JetPack. An unknown release gives only the major version."""
    exact = ".".join(map(str, _numbers(l4t)))
    return _JETPACKS.get(exact) or _JETPACK_MAJORS.get(l4t.partition(".")[0])


def _numbers(release: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d{1,9}", release)), 0, 0, 0)[:3]


def cudla_package(jetpack: str | None) -> str | None:
    """Name the apt package that has this JetPack's libcudla."""
    for start, version in _CUDLA_PACKAGES:
        if (jetpack or "").startswith(start):
            return f"libcudla-{version}"
    return None
