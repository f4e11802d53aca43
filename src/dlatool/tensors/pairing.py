"""Pairs a model's tensors with those of its reference."""

from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.tensors.ports import PLAIN, Tensor, without_unit_axes


def is_alike(one: Tensor, other: Tensor) -> bool:
    """Tell whether two tensors' samples have one shape, ignoring unit axes and image padding."""
    return bool(_sample_shapes(one) & _sample_shapes(other))


def pair_tensors(tensors: Sequence[Tensor], references: Sequence[Tensor]) -> dict[str, Tensor]:
    """Map the name of each tensor to its reference: by name, or else by an unambiguous shape."""
    free_references = {reference.name: reference for reference in references}
    pairs = {}
    unpaired = []
    for tensor in tensors:
        if tensor.name in free_references:
            pairs[tensor.name] = free_references.pop(tensor.name)
        else:
            unpaired.append(tensor)
    remaining = list(free_references.values())
    if len(unpaired) == len(remaining) == 1:
        pairs[unpaired[0].name] = remaining[0]
        return pairs

    for tensor in unpaired:
        candidates = [reference for reference in remaining if is_alike(tensor, reference)]
        if not candidates:
            continue
        rivals = [other.name for other in unpaired if is_alike(other, candidates[0])]
        if len(candidates) > 1 or len(rivals) > 1:
            raise UsageError(
                f"{quoted(rivals)} could be any of the reference's "
                f"{quoted(candidate.name for candidate in candidates)}",
                "Make the reference a pipeline of one stage, and rename its tensors with `bind:`.",
            )
        pairs[tensor.name] = candidates[0]
    return pairs


def _sample_shapes(tensor: Tensor) -> set[tuple[int, ...]]:
    rest = tensor.shape[2:]
    shapes = {without_unit_axes((channels, *rest)) for channels in tensor.channel_counts or (1,)}
    # The first axis of an ONNX output need not be a batch.
    if tensor.layout == PLAIN and tensor.batch > 1:
        shapes.add(without_unit_axes(tensor.shape))
    return shapes
