"""Manual pages, in roff."""

import inspect

import click

from dlatool import __version__
from dlatool.options import nvcc
from manual.tree import context_of, flags_of, summary_of

_EXITS = {
    "0": "Success.",
    "1": "A check failed. The report is still printed.",
    "2": "A bad command line or suite file.",
    "3": "A file is unreadable, malformed or unwritable, or does not fit the model.",
    "4": "No such library, device, core or operation here, or a baseline from other conditions.",
    "5": "Compiling or linking failed.",
    "6": "A device fault, a timeout, or a crash in a driver.",
    "70": "A bug in dlatool.",
    "129, 130, 143": "Interrupted, by SIGHUP, Ctrl-C or SIGTERM.",
}
_EXITS_NOT_USED = {"info": "456", "link": "16"}

_RUNNING = ("run", "bench", "test")
_LINKING = ("link", "inspect-module", *_RUNNING)
# Each with what it does, and the commands that read it if not all do.
_ENVIRONMENT = {
    "DLATOOL_BACKEND": ("The default for a loadable's --backend.", _RUNNING),
    "DLATOOL_LIBCUDLA": (
        "The path of libcudla, in place of searching for it.",
        ("info", "inspect-module", *_RUNNING),
    ),
    "DLATOOL_LOCK_DIR": ("Where the locks on devices are. The default is /tmp.", _RUNNING),
    "DLATOOL_CACHE_DIR": (
        "Where the link cache is. The default is dlatool under XDG_CACHE_HOME, or under ~/.cache.",
        _LINKING,
    ),
    "DLATOOL_CACHE_MAX_MB": ("The size of the link cache. The default is 2048.", _LINKING),
    "CUDA_HOME, CUDA_PATH": ("A CUDA toolkit, for what NVIDIA's wheels do not supply.", ()),
    "NO_COLOR": ("Print no colours.", ()),
}


def main_page(group: click.Group) -> str:
    commands = {
        f"dlatool-{name}(1)": f"{summary_of(each)}." for name, each in group.commands.items()
    }
    return _page("dlatool", group, [".SH COMMANDS", *_items(commands)])


def command_page(command: click.Command) -> str:
    return _page(f"dlatool {command.name}", command, []) + ".SH SEE ALSO\n.BR dlatool (1)\n"


def _page(title: str, command: click.Command, middle: list[str]) -> str:
    name, summary = title.replace(" ", "-"), summary_of(command)
    options = {
        ", ".join(each.names) + (f" {each.value}" if each.value else ""): each.help
        for each in flags_of(command)
    }
    exits = {
        code: text
        for code, text in _EXITS.items()
        if code not in list(_EXITS_NOT_USED.get(command.name, ""))
    }
    variables = {
        variable: text
        for variable, (text, readers) in _ENVIRONMENT.items()
        if not readers or command.name in (*readers, "dlatool")
    }
    lines = [
        f'.TH {name.upper()} 1 "" "dlatool {__version__}" "User Commands"',
        ".nh",
        ".ad l",
        ".SH NAME",
        _escaped(f"{name} - {summary[0].lower()}{summary[1:]}"),
        ".SH SYNOPSIS",
        f".B {_escaped(title)}",
        _escaped(" ".join(command.collect_usage_pieces(context_of(command)))),
        ".SH DESCRIPTION",
        "\n.PP\n".join(map(_escaped, inspect.cleandoc(command.help).split("\n\n"))),
        *middle,
        ".SH OPTIONS",
        *_items(options),
        *(
            [".SH NVCC'S FLAGS", _escaped(f"Also taken: {' '.join(nvcc.briefly())}")]
            if command.name == "link"
            else []
        ),
        ".SH EXAMPLES",
        *(
            f".TP\n{_escaped(comment.removeprefix('# '))}:\n\\fB{_escaped(line)}\\fR"
            for comment, line in zip(command.examples[::2], command.examples[1::2], strict=True)
        ),
        ".SH EXIT STATUS",
        *_items(exits),
        ".SH ENVIRONMENT",
        *_items(variables),
    ]
    return "\n".join(lines) + "\n"


def _items(items: dict[str, str]) -> list[str]:
    return [f".TP\n\\fB{_escaped(term)}\\fR\n{_escaped(text)}" for term, text in items.items()]


def _escaped(text: str) -> str:
    """On one line, so that no full stop in it can start a request."""
    return " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-").replace("~", "\\(ti")
