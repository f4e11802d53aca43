"""Generates the manual pages and shell completions from the command tree."""

from dlatool.cli.tree import cli
from manual import completions, pages


def generated_files() -> dict[str, str]:
    """By their paths in the repository."""
    files = {
        f"man/dlatool-{name}.1": pages.command_page(each) for name, each in cli.commands.items()
    }
    return files | {
        "man/dlatool.1": pages.main_page(cli),
        "completions/dlatool.bash": completions.bash(cli),
        "completions/_dlatool": completions.zsh(cli),
        "completions/dlatool.fish": completions.fish(cli),
    }
