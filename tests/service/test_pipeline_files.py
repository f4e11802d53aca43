"""Reading a pipeline, and refusing one that does not join."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import DIGITS, ROOT
from tests.support.pipelines import write_copier, write_pipeline

CAMERA = ROOT / "examples" / "camera"
AFFINE = "kernel: k.cu, name: affine"
SCALARS = "float32=1, float32=0, int32=1"
MODEL = "{model: m, scale: [x=1, y=1]}"


def kernel(arguments, more=""):
    return f"{{{AFFINE}, args: [{arguments}, {SCALARS}]{more}}}"


# The stages, which start on line 4; the line at fault; and what is said of it.
REFUSALS = [
    ([kernel("in=b, out=x"), MODEL], 4, "unknown tensor 'b'"),
    ([kernel("in=a, out=z"), MODEL], 4, "'z' has no type or shape"),
    ([kernel("in=a, out=x"), kernel("in=a, out=x"), MODEL], 5, "first time is on line 4"),
    ([MODEL, MODEL], 5, "'y' is written twice"),
    ([kernel("in=a, out=a:float32:4")], 4, "'a' is an input"),
    ([MODEL, kernel("in=a, out=x")], 4, "read before line 5 writes it"),
    ([kernel("in=a, out=x:float32:1x3x35x5"), MODEL], 4, "but m takes 1x35x3x5"),
    ([kernel("in=a, out=x:float16:1x35x3x5"), MODEL], 4, "m takes it as float32"),
    ([kernel("in=a:float32:5, out=x"), MODEL], 4, "'a' is 1x4"),
    (["{model: m, bind: {x: a}}"], 4, "'a' is 1x4, but m takes"),
    (["{model: m, bind: {w: a}}"], 4, "no tensor named 'w'"),
    ([kernel("in=a, out=x"), "{model: m}"], 5, "has no scale"),
    ([kernel("in=a, out=x", ", packed: true"), MODEL], 4, "out=x is int8, but arg1 is float*"),
    ([kernel("in=a, out=b:float32:4", ", packed: true")], 4, "no argument is a model's"),
    ([kernel("in=a, out=b:int32:4")], 4, "is int32, but arg1 is float*"),
    ([kernel("in=a, in=a")], 4, "writes no tensor"),
    ([kernel("inout=a")], 4, "takes 5 arguments, but was given 4"),
    ([kernel("in=a, out=float32:4")], 4, "cannot read out=float32:4"),
    ([kernel("in=a, out=b:float32:65536x65536")], 4, "the limit is 1.0 GiB"),
    ([kernel("in=a, out=b:float32:4", ", block: 2048")], 4, "`block` 2048 is too large"),
    (["{kernel: k.cu, name: bytes, args: [in=a, out=b:float32:1]}"], 4, "is signed char"),
    (["{kernel: k.cu, args: [in=a, out=b:float32:1]}"], 4, "Choose one with `name:`"),
    ([MODEL], 2, "no stage reads the input 'a'"),
    ([MODEL, "{model: m, clib: c}"], 5, "Did you mean 'calib'?"),
    (["{model: m, model: m}"], 4, "duplicate key 'model'"),
    (["{model: m, kernel: k.cu}"], 4, "either `kernel:` or `model:`"),
    (["{model: k.cu}"], 4, "Write `kernel:`"),
    (["{kernel: m}"], 4, "Write `model:`"),
    (["{model: pipeline.yaml}"], 4, "is a pipeline"),
    ([MODEL] * 257, 3, "limit of 256 stages"),
]


def test_each_mistake_is_refused_with_its_line_before_a_device_is_touched(board):
    write_copier("m", ("x", "int8", "chw32"), ("y", "int8", "chw32"))
    for at, (stages, _, _) in enumerate(REFUSALS):
        listed = "".join(f"- {each}\n" for each in stages)
        write_pipeline(f"inputs: {{a: float32:4}}\nstages:\n{listed}", f"{at}.yaml")
    shutil.copy("0.yaml", "pipeline.yaml")
    script = f"""
    import dlatool
    for at in range({len(REFUSALS)}):
        try:
            dlatool.bench(f"{{at}}.yaml")
        except dlatool.Error as error:
            print(error.exit_code, *error.message.splitlines(), error.hint)
    """
    lines = board.python(script).stdout.splitlines()
    assert board.entries("call") == []
    for at, (said, (_, line, phrase)) in enumerate(zip(lines, REFUSALS, strict=True)):
        assert said.startswith(f"2 {at}.yaml:{line}: "), said
        assert phrase in said


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        ("version: 1\nstage: []", 2, "p.yaml:2: unknown key 'stage'"),
        ("version: 2\nsteps: []", 2, "Upgrade dlatool"),
        ("stages: [{model: m}]", 2, "the pipeline has no version"),
        ("version: 1\nstages: []", 2, "the pipeline has no stages"),
        ("version: 1\nstages: [{model: absent}]", 3, "p.yaml:2: cannot read absent"),
        ("version: 1\ninputs: {a: 4x4}\nstages: [{model: m}]", 2, "p.yaml:2: '4x4' is not a type"),
        ("version: 1\nstages: [{model: m}]\noutputs: [z]", 2, "p.yaml:3: no stage writes 'z'"),
        ("version: 1\nstages: [{model: m}]\noutputs: [digit, digit]", 2, "twice"),
        ("version: 1\nstages: [{model: m}]\n#" + "x" * 2**20, 2, "limit of 1 MiB"),
        ("version: 1\ncases: [{name: a, model: m}]", 3, "is a text file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file(dlatool, text, code, phrase):
    shutil.copy(DIGITS / "digits.loadable", "m")
    Path("p.yaml").write_text(text)
    dlatool("inspect-module", "p.yaml").failed(code, phrase)


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--mode=standalone", "pipeline.yaml:5: a kernel needs CUDA"),
        ("--backend=cpu", "pipeline.yaml:5: a kernel runs on the GPU"),
        ("--grid=1", "set it on a stage"),
        ("--scale=1", "set it on a stage"),
        ("--labels=class=labels.txt", "Compare this output with --expect"),
    ],
)
def test_flags_that_do_not_fit(dlatool, flag, phrase):
    Path("labels.txt").write_text("7")
    dlatool("run", CAMERA, "-i", CAMERA / "seven.nv12", flag).failed(2, phrase)


def test_a_stages_file_is_never_written_over(dlatool):
    shutil.copy(DIGITS / "digits.loadable", "m")
    write_pipeline("stages: [{model: m}]")
    dlatool("bench", ".", "--save-baseline=m").failed(2, "would overwrite the input")
    Path("suite.yaml").write_text("version: 1\ncases: [{name: a, model: ., bench: true}]")
    dlatool("test", "suite.yaml", "--junit=m").failed(2, "would overwrite the input")


def test_the_stored_pipeline(dlatool):
    Path("set/headers").mkdir(parents=True)
    shutil.copy(ROOT / "tests/stored/pipeline-v1.yaml", "set/pipeline.yaml")
    for name in ("digits.loadable", "digits.cache"):
        shutil.copy(DIGITS / name, "set")
    np.save("set/gains.npy", np.ones(64, "float32"))
    Path("set/headers/own.h").write_text("static_assert(COUNT > 0);")
    Path("set/kernels.cu").write_text("""
    #include <own.h>
    __global__ void widen(const unsigned char *, const float *, float *, float) {}
    #if COUNT == 10
    static_assert(SCORES_C == 10 && SCORES_LANES == 32 && SCORES_SCALE == 0.01);
    __global__ void tally(const signed char *, int *, int *) {}
    #endif
    """)
    report = dlatool("inspect-module", "set", "--format=json").succeeded().json
    assert [(each["name"], each["reads"], each["writes"]) for each in report["stages"]] == [
        ("widen", ["frame", "set/gains.npy"], ["pixels"]),
        ("classifier", ["pixels"], ["scores"]),
        ("tally", ["scores", "votes"], ["votes", "best"]),
    ]
    assert [(each["name"], each["shape"], each["dtype"]) for each in report["tensors"]] == [
        ("frame", [1, 8, 8], "uint8"),
        ("pixels", [1, 1, 8, 8], "float32"),
        ("scores", [1, 10, 1, 1], "int8"),
        ("votes", [1, 10], "int32"),
        ("best", [1], "int32"),
    ]
    assert [each["name"] for each in report["outputs"]] == ["best", "scores"]
    assert "SCORES_LINE_STRIDE" in dlatool("inspect-module", "set", "--details").succeeded().stdout
