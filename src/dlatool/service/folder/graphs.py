"""The graphs and scales in a folder that was prepared earlier."""

import os

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.networks.graph import Graph
from dlatool.networks.quantisation.simulation import activations_of
from dlatool.networks.reading import read_network
from dlatool.service.folder.folder import BuildFolder
from dlatool.service.folder.record import CACHE, DLA
from dlatool.tensors.scales import parse_cache, scales_among

_BUILD_AGAIN = "Build again from the model."


def graph_in(directory: str, folder: BuildFolder, name: str) -> Graph:
    """Read one of a folder's ONNX models."""
    try:
        return read_network(os.path.join(directory, name), folder.files[name]).graph
    except UsageError as error:
        # The error's own hint names an option, which a folder does not take.
        raise FileError(error.message, _BUILD_AGAIN) from error


def dla_graph_of(directory: str, folder: BuildFolder) -> Graph:
    """Read a folder's DLA part, with the input formats that its record holds."""
    dla = graph_in(directory, folder, DLA)
    dla.input_formats = folder.record.input_formats
    unknown = sorted(set(folder.record.pinned) - {node.name for node in dla.nodes})
    if unknown:
        path = os.path.join(directory, DLA)
        raise FileError(
            f"{path} has no node {messages.quoted(unknown, 6)} to keep in fp16", _BUILD_AGAIN
        )
    return dla


def scales_of(directory: str, folder: BuildFolder, dla: Graph) -> dict[str, float]:
    """Read the scales in a folder's cache. A strongly typed build has them in its model instead."""
    if not folder.record.needs_cache:
        return {}
    path = os.path.join(directory, CACHE)
    cache = parse_cache(path, folder.files[CACHE])
    return scales_among(path, cache, activations_of(dla), _BUILD_AGAIN)
