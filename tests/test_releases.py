"""Only the table of releases compares the number of a JetPack or a TensorRT."""

import ast
import re
from pathlib import Path

import pytest

import dlatool

SOURCE = Path(dlatool.__file__).parent
# The second maps L4T's numbers to JetPack's, and those to package names.
ALLOWED = {SOURCE / "native/board/releases.py", SOURCE / "native/board/models.py"}
RELEASE_NUMBER = re.compile(r"(jetpack|tensorrt|trtexec\.(number|version))$")


def is_release_number(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp):
        return any(map(is_release_number, node.values))
    is_name = isinstance(node, ast.Name | ast.Attribute)
    return is_name and bool(RELEASE_NUMBER.search(ast.unparse(node)))


def is_fixed_number(node: ast.AST) -> bool:
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(is_fixed_number, node.elts))
    if isinstance(node, ast.Constant):
        return str(node.value)[:1].isdigit()
    return isinstance(node, ast.Name) and node.id.isupper()


def operands_of(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Call(func=ast.Attribute(value=text, attr="startswith")):
            return [text, *node.args]
    return []


def comparisons_in(code: str) -> list[str]:
    found = []
    for node in ast.walk(ast.parse(code)):
        operands = operands_of(node)
        if any(map(is_release_number, operands)) and any(map(is_fixed_number, operands)):
            found.append(ast.unparse(node))
    return found


@pytest.mark.parametrize(
    "code",
    [
        "target.jetpack == 7",
        "7 > self._jetpack",
        "jetpack in (None, 5)",
        "target.tensorrt >= _TENSORRT_10_3",
        "trtexec.version < (8, 6)",
        "(board.jetpack or '').startswith(('4', '5'))",
    ],
)
def test_a_comparison_is_found(code: str) -> None:
    assert comparisons_in(code)


def test_no_other_module_compares_a_release_number() -> None:
    found = {}
    for path in set(SOURCE.rglob("*.py")) - ALLOWED:
        code = path.read_text()
        if re.search("jetpack|tensorrt|trtexec", code) and (comparisons := comparisons_in(code)):
            found[str(path.relative_to(SOURCE))] = comparisons
    assert not found, "Add a named capability to native/board/releases.py, and ask for that."
