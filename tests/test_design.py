"""The rules of the source's design that no linter holds."""

import ast
from collections import Counter
from pathlib import Path

import numpy as np

from dlatool import backends
from tests.support.commands import ROOT, in_python
from tests.support.networks import write_identity

SOURCES = {path: path.read_text() for path in (ROOT / "src" / "dlatool").rglob("*.py")}
TREES = {path: ast.parse(text) for path, text in SOURCES.items()}


def nodes_of(kind):
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, kind):
                yield path, node


def public_classes():
    return [(path, node) for path, node in nodes_of(ast.ClassDef) if node.name[0] != "_"]


def test_no_two_public_classes_share_a_name():
    counts = Counter(node.name for _, node in public_classes())
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_public_class_says_what_it_is_for():
    bare = [
        (path.name, node.name) for path, node in public_classes() if not ast.get_docstring(node)
    ]
    assert bare == []


def test_no_backend_is_told_by_its_name():
    found = []
    for path, comparison in nodes_of(ast.Compare):
        texts = {node.value for node in ast.walk(comparison) if isinstance(node, ast.Constant)}
        if "backend" in ast.unparse(comparison) and texts & backends.BACKENDS.keys():
            found.append(f"{path.name}:{comparison.lineno}")
    assert found == []


NEW_BACKEND = """
from dlatool.runtime.stages.cpu.cpu_stage import CpuSpec

class MySpec(CpuSpec):
    def build(self):
        super().build()
        print("built by the new backend")
"""


def test_a_new_backend_is_a_spec_and_an_entry():
    np.save("x.npy", np.arange(8, dtype=np.int8).reshape(1, 2, 1, 4))
    model = write_identity((2, 1, 4))
    Path("mine.py").write_text(NEW_BACKEND)
    printed = in_python(
        f"""
        from dlatool import backends
        spec = "mine:MySpec"
        backends.BACKENDS["mine"] = backends.Backend("mine", "my device", {{}}, (), spec)
        import dlatool
        print(dlatool.run("{model}", input="x.npy", expect="x.npy", backend="mine").backend)
        """
    )
    assert printed.stdout.split("\n")[:2] == ["built by the new backend", "mine"]
