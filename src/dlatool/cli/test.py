"""`dlatool test`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from dlatool.cli import bench, options, run, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import UsageError

if TYPE_CHECKING:
    from dlatool.service.test.reading import Form, Grammar

_EXAMPLES = [
    ("Check a suite and its files on a laptop", "dlatool test suite.yaml --check"),
    (
        "Run this board's half of it in CI",
        "dlatool test suite.yaml --shard 1/2 --junit results.xml",
    ),
]
_NOT_FOR_CASES = ("output_format", "verbose", "memory")


@click.command(cls=WithExamples, examples=_EXAMPLES)
@click.argument("suite", type=values.PATH, metavar="SUITE.yaml")
@click.option("--junit", type=values.PATH, metavar="FILE", help="Write the results as JUnit XML.")
@click.option("--check", is_flag=True, help="Check the suite and its files, and run nothing.")
@click.option(
    "-k",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="Only cases whose name has this in it, or fits this wildcard.",
)
@click.option("--shard", type=values.SHARD, help="Only every Nth case, starting with the Ith.")
@click.option(
    "--backend", type=click.Choice(options.BACKENDS), help="Use this backend for every loadable."
)
@options.sysroot
@options.common
def test(output_format: str | None, **params: Any) -> int:
    """Run a YAML suite of checks and benchmarks.

    A case's keys are the long flags of run, and those under bench the flags of bench. Each case
    runs in a process of its own. The exit code is the highest among the cases.
    """
    from dlatool.service.test.runner import SuiteRequest, run_suite

    grammars = grammar_of(run.run, run.request_from), grammar_of(bench.bench, bench.request_from)
    report = run_suite(options.record(SuiteRequest, params), *grammars)

    def view() -> str:
        from dlatool.service.render.suite import render

        return render(report)

    show(report, output_format, view)
    return report.exit_code


def grammar_of(
    command: click.Command, request_from: Callable[[Mapping[str, Any]], Any]
) -> "Grammar":
    from dlatool.service.test.reading import Grammar

    def parse(arguments: list[str]) -> Any:
        try:
            return request_from(command.make_context(command.name, arguments).params)
        except click.UsageError as error:
            raise UsageError(
                error.format_message(), f"See `dlatool {command.name} --help`."
            ) from error

    flags: dict[str, Form] = {
        flag.removeprefix("--"): "switch"
        if option.is_flag
        else "many"
        if option.multiple
        else "one"
        for option in command.params
        if isinstance(option, click.Option) and option.name not in _NOT_FOR_CASES
        for flag in option.opts
        if flag.startswith("--")
    }
    return Grammar(flags, parse)
