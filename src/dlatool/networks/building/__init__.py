"""From a partition to the models, scales and precisions that TensorRT is given."""
