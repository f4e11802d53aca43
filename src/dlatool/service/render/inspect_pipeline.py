"""The view of `dlatool inspect-module` for a pipeline."""

from dlatool.messages import counted
from dlatool.service.inspect_module.pipeline import FolderReport, PipelineReport
from dlatool.service.render.inspect_loadable import tensor_table
from dlatool.service.render.preprocessing import input_format_rows, preprocessing_in_words
from dlatool.service.render.tables import Cell, facts, table, to_text


def render(report: PipelineReport, details: bool = False) -> str:
    overview = facts(
        [
            ("File", report.path),
            ("Kind", f"pipeline of {counted(len(report.stages), 'stage')}"),
            ("SHA-256", report.sha256),
            ("Backends", ", ".join(report.backends)),
            *_build(report),
        ]
    )
    stages = table(
        [">Line", "Stage", "Kind", ">Core", "Reads", "Writes", "Converted for it"],
        (
            [
                str(each.line),
                each.name,
                each.kind,
                None if each.core is None else str(each.core),
                *(", ".join(names) or None for names in (each.reads, each.writes, each.converts)),
            ]
            for each in report.stages
        ),
    )
    directions = {each.name: "in" for each in report.inputs}
    directions |= {each.name: "out" for each in report.outputs}
    tensors = tensor_table([(directions.get(each.name, ""), each) for each in report.tensors])
    macros = table(
        ["Macro", ">Value"],
        ([name, value] for each in report.stages for name, value in each.macros.items()),
    )
    return to_text([overview, stages, tensors, macros])


def _build(report: PipelineReport) -> list[tuple[str, Cell]]:
    if not isinstance(report, FolderReport):
        return []
    return [
        (
            "Built for",
            f"{report.target.title()} on JetPack {report.jetpack}, in {report.precision}",
        ),
        ("Compiled", "yes" if report.compiled else "no"),
        ("Source", report.source.path if report.source else None),
        ("Its SHA-256", report.source.sha256 if report.source else None),
        ("Images", preprocessing_in_words(report.preprocessing) or "no preprocessing is recorded"),
        *input_format_rows(report.input_formats),
    ]
