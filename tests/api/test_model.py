"""`dlatool.load`, and the model that it gives."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import dlatool as library
from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS, in_python
from tests.support.networks import write_identity

MODEL, CALIB = DIGITS / "digits.loadable", DIGITS / "digits.cache"
IMAGES = np.load(DIGITS / "images.npy")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def digits(request):
    with library.load(MODEL, calib=CALIB, backend=request.param) as model:
        yield model


@pytest.fixture
def expected(dlatool):
    dlatool("run", MODEL, "--calib", CALIB, "-i", DIGITS / "images.npy", "-o", "y.npy").succeeded()
    return np.load("y.npy")


def test_it_describes_itself(digits):
    (image,), (digit,) = digits.inputs, digits.outputs
    assert (image.name, image.shape, image.dtype) == ("image", (1, 1, 8, 8), "int8")
    assert (image.scale, digit.shape) == (pytest.approx(1 / 127), (1, 10, 1, 1))
    assert digits.emulated


def test_it_gives_the_commands_bits_in_any_lots(digits, expected):
    for size in (1, 200, 7):
        lots = [IMAGES[at : at + size] for at in range(0, 200, size)]
        for results in ([digits.run(lot) for lot in lots], list(digits.map(iter(lots)))):
            joined = np.concatenate([each["digit"] for each in results])
            np.testing.assert_array_equal(joined, expected, strict=True)


def test_files_and_lists_are_inputs_too(digits, expected):
    for inputs in (DIGITS / "images.npy", {"image'": IMAGES.tolist()}):
        np.testing.assert_array_equal(digits.run(inputs)["digit"], expected)
    with library.load(MODEL, calib=CALIB, backend="cpu", std=255) as model:
        assert model.run(DIGITS / "seven.png")["digit"].argmax() == 7
        with pytest.raises(library.Error, match="apply to images"):
            model.run(IMAGES)


def test_many_threads_share_a_model(digits, expected):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda at: digits.run(IMAGES[at : at + 1 + at % 2]), range(120))
        firsts = [each["digit"][0] for each in results]
    np.testing.assert_array_equal(firsts, expected[:120])


def test_map_takes_a_reused_buffer_and_a_run_in_its_loop(digits, expected):
    def frames():
        frame = np.empty_like(IMAGES[0])
        for image in IMAGES[:9]:
            frame[...] = image
            yield frame

    for at, outputs in enumerate(digits.map(frames())):
        np.testing.assert_array_equal(digits.run(IMAGES[100])["digit"][0], expected[100])
        np.testing.assert_array_equal(outputs["digit"][0], expected[at])
    assert at == 8


def test_a_bad_item_costs_neither_earlier_results_nor_the_model(digits, expected):
    results = digits.map([IMAGES[0], IMAGES[1], np.zeros(5), IMAGES[2]])
    np.testing.assert_array_equal([next(results)["digit"][0] for _ in range(2)], expected[:2])
    with pytest.raises(library.Error, match="1x1x8x8") as raised:
        next(results)
    assert (raised.value.exit_code, bool(raised.value.hint)) == (3, True)
    np.testing.assert_array_equal(digits.run(IMAGES[3])["digit"][0], expected[3])


def test_map_yields_nothing_for_an_item_that_is_refused_as_clipped(digits, expected):
    results = digits.map([IMAGES[0], IMAGES[1] + 9, IMAGES[2]])
    np.testing.assert_array_equal(next(results)["digit"][0], expected[0])
    with pytest.raises(library.Error, match="is beyond"):
        next(results)


def test_the_callers_own_error_passes_through_map(digits):
    def camera():
        yield IMAGES[0]
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        list(digits.map(camera()))


@pytest.mark.parametrize(("scale", "notes"), [({"image": 1}, 1), ({"image": 1, "digit": 1}, 0)])
def test_an_integer_output_with_no_scale_gets_a_note(caplog, scale, notes):
    caplog.set_level(logging.INFO, "dlatool")
    library.load(MODEL, scale=scale, backend="cpu").close()
    assert caplog.text.count("'digit' has no scale") == notes


def test_repeated_runs_still_refuse_and_warn(digits, caplog):
    for _ in range(3):
        digits.run(IMAGES[0])
    assert not caplog.records
    with pytest.raises(library.Error, match="100% of the array for 'image' is beyond"):
        digits.run(IMAGES[0] + 9)
    digits.run(IMAGES[0] + 9 * np.eye(8))
    digits.run(IMAGES[0])
    assert [(each.name, each.levelno) for each in caplog.records] == [("dlatool", logging.WARNING)]
    assert "(8 of 64 values) was clipped" in caplog.text
    with pytest.raises(library.Error, match="NaN"):
        digits.run(IMAGES[0] * np.nan)


@settings(max_examples=60)
@given(
    dtype=st.sampled_from(["int8", "int16", "float16"]),
    channels=st.integers(1, 40),
    batch=st.integers(1, 3),
    short=st.booleans(),
    channels_last=st.booleans(),
    given_as=st.sampled_from(["<f4", ">f8", "i1", "<i8"]),
)
def test_every_run_of_a_shape_gives_its_own_values(
    dtype, channels, batch, short, channels_last, given_as
):
    path = write_identity((channels, 2, 5), dtype, names=("a", "b"), batch=batch)
    scale = None if dtype == "float16" else {"a": 1, "b": 1, "b_out": 0.5}
    random, kept = np.random.default_rng(0), []
    with library.load(path, backend="cpu", scale=scale) as model:
        for _ in range(3):
            a, b = random.integers(-99, 99, (2, max(1, batch - short), channels, 2, 5))
            first = a.transpose(0, 2, 3, 1) if channels_last else a
            kept.append((a, b, model.run({"b": b.astype(given_as), "a": first.astype(given_as)})))
    for a, b, outputs in kept:
        np.testing.assert_array_equal(outputs["a_out"], a.astype(dtype), strict=True)
        np.testing.assert_array_equal(outputs["b_out"], b * (0.5 if scale else 1))


@pytest.mark.parametrize(
    ("inputs", "code", "phrase"),
    [
        ({"typo": IMAGES}, 2, "no input named"),
        ({}, 2, "no data for 'image'"),
        (None, 3, "is None"),
        ([[1], [1, 2]], 3, "not an array"),
        (IMAGES[:0], 3, "empty"),
        ("absent.npy", 3, "absent.npy"),
    ],
)
def test_bad_inputs(inputs, code, phrase):
    with library.load(MODEL, backend="cpu") as model, pytest.raises(library.Error) as raised:
        model.run(inputs)
    assert raised.value.exit_code == code
    assert phrase in str(raised.value)


def test_a_closed_model_refuses():
    model = library.load(MODEL, calib=CALIB, backend="cpu")
    results = model.map([IMAGES[0]] * 5)
    next(results)
    model.close()
    model.close()
    for use in (lambda: model.run(IMAGES[0]), lambda: list(results)):
        with pytest.raises(library.Error, match="closed"):
            use()


def test_blas_gets_its_threads_back():
    def work(_):
        with library.load(MODEL, calib=CALIB, backend="cpu") as model:
            model.run(IMAGES)

    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert threadpool_info() == before


def test_the_caller_can_limit_blas_while_a_model_is_open():
    with library.load(MODEL, calib=CALIB, backend="cpu") as model:
        model.run(IMAGES)
        with threadpool_limits(1, "blas"):
            blas = [each for each in threadpool_info() if each["user_api"] == "blas"]
    assert {each["num_threads"] for each in blas} == {1}


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="it starts no thread by then")
def test_it_works_after_the_main_thread_has_ended():
    script = f"""
    import threading, dlatool
    def serve():
        threading.main_thread().join()
        with dlatool.load("{MODEL}", calib="{CALIB}", backend="cpu") as model:
            print(len(model.run("{DIGITS}/images.npy")["digit"]))
    threading.Thread(target=serve).start()
    """
    assert in_python(script).stdout == "200\n"


class TestOnTheDla:
    @pytest.fixture(autouse=True)
    def model(self, own_folder):
        ports = ([tensor("x", (2, 3, 4, 5), "float16", "dla_hwc4")],)
        ports += ([tensor("y", (2, 3, 4, 5), "float16", "chw16")],)
        Path("model").write_bytes(double_model(*ports))

    def script(self, body):
        return f"import dlatool, numpy as np, time\nx = np.ones((2, 3, 4, 5))\nif True:{body}"

    @pytest.mark.parametrize(
        ("libraries", "version"),
        [
            (("driver", "cudla"), 12060),
            (("driver", "cudla-jetpack5"), 11040),
            pytest.param(("cudla",), 0, marks=pytest.mark.gpu),
        ],
    )
    def test_runs_from_any_thread_and_leaks_nothing(self, board, libraries, version):
        body = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            model = pool.submit(dlatool.load, "model", core=1).result()
            outputs = list(pool.map(model.run, (x * n for n in range(30))))
            outputs += model.map(x[: 1 + n % 2] * n for n in range(30, 40))
            pool.submit(model.close).result()
        assert (model.backend, model.emulated) == ("dla", False)
        assert all((each["y"] == n).all() for n, each in enumerate(outputs))
        """
        board.python(self.script(body), libraries=libraries, driver_version=version)
        assert board.entries("core") == ["1"]
        assert board.entries("leak") == board.entries("violation") == []

    @pytest.mark.parametrize(
        "trouble",
        [
            {"hang": "cuStreamSynchronize"},
            {"hang": "cudlaSubmitTask"},
            {"task_us": 600_000_000},
            {"fault": 0x40000003},
        ],
    )
    def test_a_hang_or_a_fault_is_raised_and_the_process_goes_on(self, board, trouble):
        body = """
        with dlatool.load("model", timeout=0.05) as model:
            for _ in range(2):
                try:
                    model.run(x)
                except dlatool.Error as error:
                    print(error.exit_code)
        print("alive")
        """
        assert board.python(self.script(body), **trouble).stdout.split() == ["6", "6", "alive"]

    def test_a_loaded_model_does_not_block_a_benchmark(self, board):
        body = """
        with dlatool.load("model") as model:
            for _ in model.map([x] * 3):
                print(dlatool.bench("model", iterations=2, warmup=0).iterations)
        """
        assert board.python(self.script(body)).stdout.split() == ["2"] * 3

    def test_a_forked_child_is_refused_and_not_left_waiting(self, board):
        body = """
        import os
        with dlatool.load("model") as model:
            if not os.fork():
                try:
                    model.run(x)
                except dlatool.Error as error:
                    os._exit(error.exit_code)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
        assert board.python(self.script(body)).stdout == "2\n"

    def test_the_caller_is_left_alone(self, board, build_input):
        body = f"""
        import ctypes, os, signal, sys, threading, warnings
        def state():
            context = ctypes.c_void_p()
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
            return (
                [signal.getsignal(each) for each in signal.valid_signals()],
                signal.pthread_sigmask(signal.SIG_BLOCK, []),
                [os.readlink(f"/proc/self/fd/{{each}}") for each in range(3)],
                (sys.stdout, sys.stderr, os.getcwd(), dict(os.environ), np.geterr(), context.value),
            )
        os.register_at_fork(before=lambda: print("forked"))
        before = state()
        with dlatool.load("model") as model:
            model.run(x)
            dlatool.link({build_input("solo.ptx")}, arch=87, cuda=13)
            dlatool.info()
            dlatool.inspect("model")
            dlatool.bench("model", duration=0.01, warmup=0)
            assert state() == before
        assert threading.active_count() == 1
        """
        assert board.cold_python(self.script(body)).stdout == ""


@pytest.mark.parametrize("keep", ["model = {}", "cycle = []; cycle += [cycle, {}]"])
def test_a_model_that_is_never_closed_is_released_at_exit(board, keep):
    entry = tensor("t", (1, 3, 2, 2), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    board.cold_python("import dlatool; " + keep.format("dlatool.load('model')"))
    assert (len(board.entries("core")), board.entries("leak")) == (1, [])
