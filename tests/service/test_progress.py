"""The progress line names its phase, and never stands still."""

import sys
import textwrap

import numpy as np

from dlatool import messages
from tests.support.onnx_models import Net
from tests.support.terminals import stderr_on_a_terminal


def test_the_clock_ticks_while_a_library_holds_the_gil():
    script = """
        import ctypes, time
        from dlatool import messages
        from dlatool.process import ownership
        from dlatool.service.render.progress import progress_bar

        ownership.allow_forks()
        with messages.on_stderr(), progress_bar() as progress:
            messages.phase("Verifying")
            ctypes.PyDLL(None).sleep(2)
            messages.note("half way")
            progress(1, 2)
            time.sleep(1)
            assert ownership.may_fork()
        """
    shown = stderr_on_a_terminal([sys.executable, "-c", textwrap.dedent(script)])
    assert {"Verifying: 1 s", "note: half way"} <= set(shown)
    assert any("[############ " in line and "50%" in line for line in shown)
    assert shown[-1] == ""


def test_each_command_names_its_phases(dlatool):
    def phases_of(*command):
        names = []
        with messages.phases_to(lambda name, _detail: names.append(name)):
            dlatool(*command).succeeded()
        return list(dict.fromkeys(names))

    net = Net()
    model = net.save(net.conv(net.node("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 8)), 8, 4))
    np.save("x.npy", net.random.normal(size=(4, 3, 8, 8)).astype("f4"))
    build = phases_of("build", model, "-o", "out", "--int8", "-i", "x.npy", "--no-compile")
    assert {"Reading", "Verifying", "Calibrating", "Checking", "Writing"} <= set(build)
    assert phases_of("calibrate", model, "-i", "x.npy", "-o", "in.cache") == ["Calibrating"]
    run = phases_of("run", "out", "-i", "x.npy", "--layers")
    assert run == ["Loading", "Running", "Checking", "Ranking tensors", "Saving"]
