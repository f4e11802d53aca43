"""Generates the manual pages, the shell completions and the stub of Python's keywords."""

from dlatool.cli.tree import cli
from manual import completions, pages, stub


def generated_files() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    files = {
        "man/dlatool.1": pages.main_page(cli),
        "completions/dlatool.bash": completions.bash(cli),
        "completions/_dlatool": completions.zsh(cli),
        "completions/dlatool.fish": completions.fish(cli),
        "src/dlatool/api/keywords.pyi": stub.keywords_stub(),
    }
    for name, command in cli.commands.items():
        files[f"man/dlatool-{name}.1"] = pages.command_page(command)
    return files
