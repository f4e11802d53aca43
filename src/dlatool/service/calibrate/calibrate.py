"""Choosing an ONNX model's int8 scales from samples, and writing them as TensorRT's cache."""

import contextlib
import hashlib

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.files.io_paths import IoPaths, check_replaceable
from dlatool.files.writing import write_bytes
from dlatool.formats.calibration import cache_text, is_calibration
from dlatool.networks.target import choose_target
from dlatool.reports import Progress, no_progress
from dlatool.service.calibrate.report import CalibrateReport
from dlatool.service.calibrate.request import CalibrateRequest
from dlatool.service.calibrate.samples import open_samples, read_onnx
from dlatool.service.calibrate.scales import keep_storable, measure_scales, note_if_few
from dlatool.service.suggestions import simulation_command


def calibrate(request: CalibrateRequest, progress: Progress = no_progress) -> CalibrateReport:
    """Write a calibration cache for the model as it is."""
    target = choose_target(None, request.jetpack)
    if target.is_strongly_typed:
        messages.warn(
            f"JetPack {target.jetpack}'s trtexec takes no cache; give the cache to "
            "`dlatool build` with --calib, which turns its scales into Q/DQ nodes"
        )
    network = read_onnx(request.model_options)
    if network.graph.is_quantised:
        raise UsageError(
            f"{network.path} has Q/DQ nodes, and so its own scales",
            "Skip calibrating, and give the model to `dlatool build`.",
        )

    method = request.method
    with contextlib.ExitStack() as files:
        outputs = IoPaths(writes=[request.output])
        samples = open_samples(request.model_options, network, outputs, files)
        if samples is None:
            raise UsageError("there are no samples to calibrate on", "Give -i DATA.")
        check_replaceable(request.output, "a calibration cache", is_calibration)
        note_if_few(samples)
        scales = measure_scales(network.graph, samples, method, progress)
    text = cache_text(keep_storable(scales), target.tensorrt)
    write_bytes(request.output, text.encode())

    return CalibrateReport(
        model=network.path,
        sha256=hashlib.sha256(network.data).hexdigest(),
        output=request.output,
        method=method.method,
        percentile=method.percentile if method.method == "percentile" else None,
        samples=samples.loader.samples,
        header=text.partition("\n")[0],
        scales=scales,
        check_command=simulation_command(network.path, request.given),
    )
