"""Reading ONNX files as exporters write them, and as accidents leave them."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from onnx import helper

from dlatool.formats.onnx_limits import MAX_FILE_BYTES, MAX_NODES
from dlatool.networks.reading import graph_of
from tests.support.onnx_models import Net, by_onnx_runtime

MAP = [1, 4, 8, 8]


@pytest.fixture
def inspect(dlatool):
    def inspect(model, *options):
        if isinstance(model, onnx.ModelProto):
            Path("model.onnx").write_bytes(model.SerializeToString())
            model = "model.onnx"
        return dlatool("inspect-module", model, "--format", "json", *options)

    return inspect


def two_layers(shape=MAP, opset=13):
    net = Net(opset)
    return net.model(net.node("Relu", net.conv(net.input(shape), 4, 4, 3)))


def side_by_side(**shapes):
    net = Net()
    return net.model(*(net.node("Relu", net.input(shape, name)) for name, shape in shapes.items()))


def shapes_of(tensors):
    return [each["shape"] for each in tensors]


def column(outcome, key):
    return [node[key] for node in outcome.succeeded().json["nodes"]]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("opset", range(9, onnx.defs.onnx_opset_version() + 1))
def test_every_opset_is_read(inspect, opset):
    report = inspect(two_layers(opset=opset)).succeeded().json
    assert (report["opset"], report["fits"], shapes_of(report["outputs"])) == (
        opset,
        "as_is",
        [MAP],
    )


def test_an_opset_from_the_future_asks_for_a_newer_onnx(inspect):
    model = two_layers()
    model.opset_import[0].version = 1000
    inspect(model).failed(3, "opset is 1000", "upgrade onnx")


def test_shapes_and_constants_are_those_of_onnx_runtime():
    net = Net()
    x = net.input([2, 6, 5, 7])
    length = net.node("Gather", net.node("Shape", x), [1])
    wanted = net.node("Concat", [2], net.node("Div", length, [2]), [-1], axis=0)
    model = net.model(wanted, result := net.node("Reshape", x, wanted))
    graph, actual = graph_of("model", model), by_onnx_runtime(model, x=ones(2, 6, 5, 7))
    assert graph.constants[wanted].tolist() == actual[wanted].tolist()
    assert graph.shape(result) == actual[result].shape


def test_a_dynamic_batch_becomes_1_in_every_input(inspect):
    outcome = inspect(side_by_side(a=["N", 4, 8, 8], b=["N", 4, 8, 8]))
    assert column(outcome, "verdict") == ["risky", "risky"]
    assert shapes_of(outcome.json["outputs"]) == [MAP, MAP]
    assert "dynamic batch of 'a', 'b' as 1" in outcome.stderr


@pytest.mark.parametrize(("axis", "batch"), [("N", 3), ("None", 1), ("?", 1), (None, 1), (-1, 1)])
def test_only_a_named_axis_is_shared_between_inputs(inspect, axis, batch):
    model = side_by_side(a=[axis, 4, 8, 8], b=[axis, 4, 8, 8])
    outcome = inspect(model, "--shape", "a=3x4x8x8").succeeded()
    assert [shape[0] for shape in shapes_of(outcome.json["inputs"])] == [3, batch]
    assert ("dynamic batch" in outcome.stderr) == (batch == 1)


@pytest.mark.parametrize("shape", [[1, 3, "H", "W"], ["N", "C", "H", "W"], None])
def test_other_axes_ask_for_a_shape_that_then_works(inspect, shape):
    net = Net()
    model = net.model(net.conv(net.input(shape, "my input"), 3, 4))
    hint = inspect(model).failed(2, "has to be fixed").stderr.rpartition("as in ")[2]
    assert column(inspect(model, *shlex.split(hint.strip()[:-1])), "verdict") == ["dla"]


@pytest.mark.parametrize(
    ("shape", "words"),
    [("a=1x5x8x8", "Only a dynamic axis"), ("c=1x4x8x8", "'c'"), ("1x4x8x8", "NAME=SHAPE")],
)
def test_a_wrong_shape_option_is_refused(inspect, shape, words):
    inspect(side_by_side(a=[1, 4, "H", 8], b=MAP), "--shape", shape).failed(2, words)


@pytest.mark.parametrize(
    ("op", "shape", "constants", "settings", "words"),
    [
        ("Conv", MAP, [ones(4, 3, 1, 1)], {}, "for 3 channels"),
        ("Conv", MAP, [ones(4, 4, 1, 1)], {"group": 0}, "0 groups"),
        ("Conv", MAP, [ones(4, 4, 1, 1)], {"kernel_shape": [3, 3]}, "kernel_shape"),
        ("Conv", MAP, [ones(4, 4, 1, 1), ones(3)], {}, "its bias is 3"),
        ("Conv", MAP, [ones(4, 4, 9, 9)], {}, "too small"),
        ("ConvTranspose", MAP, [ones(3, 4, 2, 2)], {}, "for 3 channels"),
        ("MaxPool", [1, 4, 2, 2], [], {"kernel_shape": [5, 5]}, "too small"),
        ("Pad", MAP, [[0, 0, -9, 0, 0, 0, 0, 0]], {}, ""),
        ("Reshape", MAP, [[1, 4, 4, 4]], {}, ""),
        ("Slice", MAP, [[0], np.zeros(0, np.int64), [3]], {}, ""),
        ("BatchNormalization", MAP, [ones(3)] * 4, {}, "statistics of 3"),
        ("PRelu", MAP, [ones(4)], {}, "does not broadcast"),
        ("Gemm", [1, 4], [ones(5, 2)], {}, ""),
        ("Add", MAP, [ones(3)], {}, ""),
    ],
)
def test_shapes_that_do_not_join_are_an_error(inspect, op, shape, constants, settings, words):
    net = Net()
    model = net.model(net.node(op, net.input(shape), *constants, name="odd", **settings))
    inspect(model).failed(3, f"node 'odd' ({op}) is not valid", words, "--shape")


@pytest.mark.parametrize(
    ("op", "settings"), [("Slice", {"starts": [0], "ends": [1]}), ("ReduceMean", {})]
)
def test_an_early_opsets_axis_must_exist(inspect, op, settings):
    net = Net(9)
    model = net.model(net.node(op, net.input(MAP), name="odd", axes=[6], **settings))
    inspect(model).failed(3, f"node 'odd' ({op}) is not valid")


def test_a_pad_that_leaves_only_padding_is_refused(inspect):
    net = Net()
    model = net.model(net.node("Pad", net.input(MAP), [0, 0, 30, 0, 0, 0, -20, 0]))
    (node,) = inspect(model).succeeded().json["nodes"]
    assert (node["verdict"], node["rewritten_as"]) == ("refused", None)


def save_with_weights_in(location):
    """The model is in a folder. The weights are left for the test to place."""
    model = two_layers()
    weights = model.graph.initializer[0]
    data = weights.raw_data
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    Path("folder").mkdir()
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    return data


def test_external_weights_are_read_beside_the_model(inspect):
    data = save_with_weights_in("weights")
    inspect("folder/model.onnx").failed(3, "folder/weights")
    Path("folder/weights").write_bytes(data[:-4])
    inspect("folder/model.onnx").failed(3, "folder/model.onnx")
    Path("folder/weights").write_bytes(data)
    assert column(inspect("folder/model.onnx"), "verdict") == ["dla", "dla"]


@pytest.mark.parametrize("location", ["../weights", "{here}/weights", "link"])
def test_weights_are_never_read_from_outside_its_folder(inspect, location):
    Path("weights").write_bytes(save_with_weights_in(location.format(here=Path.cwd())))
    Path("folder/link").symlink_to("../weights")
    inspect("folder/model.onnx").failed(3, "outside the model's folder")


def test_weights_count_towards_the_limit_on_size(inspect):
    save_with_weights_in("weights")
    with open("folder/weights", "wb") as weights:
        weights.truncate(MAX_FILE_BYTES)
    inspect("folder/model.onnx").failed(3, "with its weights", "the limit is")


def test_too_many_nodes_are_refused(inspect):
    model = two_layers()
    model.graph.node.extend([onnx.NodeProto()] * MAX_NODES)
    inspect(model).failed(3, "the limit is 100,000")


def test_a_constant_too_large_to_fold_is_refused(inspect):
    net = Net()
    huge = net.node("Expand", [1.0], [30_000, 30_000], name="huge")
    inspect(net.model(net.node("Add", net.input([1]), huge))).failed(3, "constants", "'huge'")


def with_functions(bodies):
    """Each body is a chain of operators, or of functions by their number. The model calls 0."""
    model = two_layers()
    model.ir_version = 8
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.node[1].op_type, model.graph.node[1].domain = "F0", "own"
    for number, body in enumerate(bodies):
        nodes = [
            helper.make_node(op, [f"v{at}"], [f"v{at + 1}"])
            if isinstance(op, str)
            else helper.make_node(f"F{op}", [f"v{at}"], [f"v{at + 1}"], domain="own")
            for at, op in enumerate(body)
        ]
        ends = ["v0"], [f"v{len(body)}"]
        model.functions.append(
            helper.make_function("own", f"F{number}", *ends, nodes, model.opset_import)
        )
    return model


def test_functions_are_judged_by_their_nodes(inspect):
    assert column(inspect(with_functions([[1, "Erf"], ["Tanh"]])), "op") == ["Conv", "Tanh", "Erf"]


def test_functions_cannot_multiply_without_end(inspect):
    inspect(with_functions([[1], [0]])).failed(3, "calls itself")
    doubling = [[number + 1] * 2 for number in range(40)]
    inspect(with_functions([*doubling, ["Relu"]])).failed(3, "the limit is 100,000")


def test_a_subgraph_is_refused_and_reads_from_outside(inspect):
    net = Net()
    features = net.conv(net.input(MAP), 4, 4)
    result = helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, MAP)
    branch = helper.make_graph([helper.make_node("Relu", [features], ["inner"])], "b", [], [result])
    outcome = inspect(net.model(net.node("If", True, then_branch=branch, else_branch=branch)))
    assert column(outcome, "verdict") == ["dla", "refused"]
    assert outcome.json["cut"] == [features]


def test_another_domains_operator_is_not_taken_for_the_standard_one(inspect):
    net = Net()
    outcome = inspect(net.model(net.node("Relu", net.conv(net.input(MAP), 4, 4), domain="own")))
    assert column(outcome, "verdict") == ["dla", "refused"]
    assert shapes_of(outcome.json["outputs"]) == [None]


@pytest.mark.parametrize(("side", "shape"), [(8, [1, 4, 10, 10]), (-1, None)])
def test_a_custom_operators_shape_is_what_the_file_declares(inspect, side, shape):
    net = Net()
    custom = net.node("Custom", net.input(MAP), domain="own")
    model = net.model(net.conv(custom, 4, 4, pads=[1] * 4))
    declared = helper.make_tensor_value_info(custom, onnx.TensorProto.FLOAT, [1, 4, side, side])
    model.graph.value_info.append(declared)
    assert shapes_of(inspect(model).succeeded().json["outputs"]) == [shape]


@pytest.mark.parametrize("name", [b"Relu_1", b"Conv"])
def test_a_name_that_is_not_utf8_is_a_bad_file(inspect, name):
    data = two_layers().SerializeToString()
    Path("model.onnx").write_bytes(
        data.replace(b"Conv_0", b"first_").replace(name, b"\xff" + name[1:])
    )
    inspect("model.onnx").failed(3, "UTF-8")


def test_a_model_cut_short_anywhere_is_a_bad_file(inspect):
    model = two_layers()
    data, opsets = model.SerializeToString(), model.opset_import[0].ByteSize() + 2
    for length in (*range(3, len(data), 97), len(data) - opsets, len(data) - 1):
        Path("short.onnx").write_bytes(data[:length])
        inspect("short.onnx").failed(3, "short.onnx", "truncated")


@pytest.mark.parametrize(
    ("field", "name", "words"),
    [("input", "t1", "a cycle"), ("input", "lost", "nothing makes"), ("output", "t1", "twice")],
)
def test_a_miswired_graph_is_a_bad_file(inspect, field, name, words):
    model = two_layers()
    getattr(model.graph.node[0], field)[0] = name
    inspect(model).failed(3, words)


def test_two_inputs_cannot_share_a_name(inspect):
    model = two_layers()
    model.graph.input.append(model.graph.input[0])
    inspect(model).failed(3, "have the same name")


def test_nodes_may_come_in_any_order(inspect):
    model = two_layers()
    model.graph.node.reverse()
    assert column(inspect(model), "op") == ["Conv", "Relu"]


def test_names_stay_text(dlatool):
    names = ["007", "1e3", "null", "[/bold]", "a\x1b[2Jb", "畳み込み"]
    net = Net()
    x = net.input(MAP)
    for name in names:
        x = net.node("Relu", x, name=name)
    model = net.save(x)
    report = yaml.safe_load(dlatool("inspect-module", model, "--format", "yaml").stdout)
    assert [node["name"] for node in report["nodes"]] == names
    listing = dlatool("inspect-module", model, "--layers").succeeded().stdout
    assert all(name.replace("\x1b", "\\x1b") in listing for name in names)


def test_a_model_without_layers_says_so(dlatool):
    net = Net()
    outcome = dlatool("inspect-module", net.save(net.input(MAP))).succeeded()
    assert "no layer for a DLA" in outcome.stdout
