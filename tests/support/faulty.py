"""Stand-ins for jobs that run in a child process, which must be able to import them."""

import os

from dlatool.native.toolchain.compilers import link
from dlatool.service.info.probes import board_files


def link_only_the_first(path, flags, inputs):
    return link(path, flags, inputs[:1])


def link_and_print_an_error(*arguments):
    os.write(2, b"@E@error   : Multiple definition of '_Z1fv' in 'garbage'\n")
    return link(*arguments)


def board_files_without_permission(root):
    """Simulated, since no permission stops root."""
    os.access = lambda path, mode: "nvdla" not in str(path)
    return board_files(root)
