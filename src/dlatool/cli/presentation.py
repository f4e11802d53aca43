"""The options that only affect what is printed. They are neither suite keys nor keywords.

The command line reads them itself, so these classes only declare them.
"""

from typing import Annotated

from dlatool.cli.output import FORMATS
from dlatool.options import headings
from dlatool.options.option import SWITCH, Option
from dlatool.options.values import choice


class Presentation:
    """How every command prints."""

    format: Annotated[
        str,
        Option(
            choice(*FORMATS), "How to print the report. [default: table]", heading=headings.GENERAL
        ),
    ]
    verbose: Annotated[
        bool,
        Option(
            SWITCH,
            "Log the libraries that are loaded, and the native calls that are made.",
            flags="-v --verbose",
            heading=headings.GENERAL,
        ),
    ]


class Details:
    """For the commands whose table is a summary by default."""

    details: Annotated[
        bool,
        Option(SWITCH, "Print the full table, not only its summary.", heading=headings.GENERAL),
    ]
