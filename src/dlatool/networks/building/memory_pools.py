"""trtexec's --memPoolSize, in a spelling that means the same to every release.

TensorRT 8 ignores a size's unit and takes MiB. Later ones read its last letter alone, so 512MiB is
512 bytes. All of them read 512M as MiB.
"""

import re

from dlatool.errors import UsageError

FLAG = "--memPoolSize"
_POOL = re.compile(r"(\w+):(\d{1,15}\.?\d{0,20}|\.\d{1,20})(?:([KMG])(?:i?B)?|(B))?", re.I | re.A)
_MEBIBYTES = {"B": 2**-20, "K": 2**-10, "M": 1, "G": 2**10}


def in_mebibytes(pools: str) -> str:
    """Respell POOL:SIZE,... A size with no unit is in MiB, as trtexec's help says."""
    respelled = []
    for pool in pools.split(","):
        match = _POOL.fullmatch(pool)
        if match is None:
            raise UsageError(
                f"-Xtrtexec {FLAG}: cannot read the pool '{pool}'",
                f"Give a pool and its size, as in {FLAG}=dlaGlobalDRAM:1024M.",
            )
        name, number, prefix, in_bytes = match.groups()
        unit = (prefix or in_bytes or "M").upper()
        respelled.append(f"{name}:{float(number) * _MEBIBYTES[unit]:.17g}M")
    return ",".join(respelled)
