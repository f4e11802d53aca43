"""The host's processor."""

import os
import re

from dlatool.native.board.sysroot import Sysroot


def processor_name() -> str:
    named = re.search(r"model name\s*: (.+)", Sysroot().text("/proc/cpuinfo"))
    return f"{named[1] if named else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"
