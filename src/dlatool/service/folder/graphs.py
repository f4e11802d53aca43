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


def graph_in(place: str, folder: BuildFolder, name: str) -> Graph:
    try:
        return read_network(os.path.join(place, name), folder.files[name]).graph
    except UsageError as error:
        # Its hint is of an option, which a folder does not take.
        raise FileError(error.message, _BUILD_AGAIN) from error


def dla_graph_of(place: str, folder: BuildFolder) -> Graph:
    dla = graph_in(place, folder, DLA)
    dla.input_formats = folder.record.input_formats
    if unknown := sorted(set(folder.record.pinned) - {node.name for node in dla.nodes}):
        raise FileError(
            f"{os.path.join(place, DLA)} has no node {messages.quoted(unknown, 6)} to keep in fp16",
            _BUILD_AGAIN,
        )
    return dla


def scales_of(place: str, folder: BuildFolder, dla: Graph) -> dict[str, float]:
    """Those of its cache. For JetPack 7 they are in the model instead."""
    if not folder.record.needs_cache:
        return {}
    path = os.path.join(place, CACHE)
    return scales_among(
        path, parse_cache(path, folder.files[CACHE]), activations_of(dla), _BUILD_AGAIN
    )
