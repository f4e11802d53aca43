"""Pairing one model's tensors with another's."""

from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.tensors.ports import PLAIN, Tensor, without_unit_axes


def is_alike(one: Tensor, other: Tensor) -> bool:
    """In a sample's shape. Axes of length one and an image's padding make no difference."""
    return bool(_sample_shapes(one) & _sample_shapes(other))


def pair_tensors(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> dict[str, Tensor]:
    """Theirs by our names: those of one name, and then those that nothing else could be."""
    by_name = {each.name: each for each in theirs}
    pairs = {each.name: by_name.pop(each.name) for each in ours if each.name in by_name}
    left = [each for each in ours if each.name not in pairs]
    if len(left) == len(by_name) == 1:
        return pairs | {left[0].name: by_name.popitem()[1]}
    for tensor in left:
        candidates = [each for each in by_name.values() if is_alike(tensor, each)]
        rivals = [each.name for each in left if candidates and is_alike(each, candidates[0])]
        if len(candidates) > 1 or len(rivals) > 1:
            raise UsageError(
                f"{quoted(rivals)} could be any of the reference's "
                f"{quoted(each.name for each in candidates)}",
                "Make the reference a pipeline of one stage, and rename its tensors with `bind:`.",
            )
        if candidates:
            pairs[tensor.name] = candidates[0]
    return pairs


def _sample_shapes(tensor: Tensor) -> set[tuple[int, ...]]:
    rest = tensor.shape[2:]
    shapes = {without_unit_axes((channels, *rest)) for channels in tensor.channel_counts or (1,)}
    # The first axis of an ONNX output need not be a batch.
    return shapes | (
        {without_unit_axes(tensor.shape)} if tensor.layout == PLAIN and tensor.batch > 1 else set()
    )
