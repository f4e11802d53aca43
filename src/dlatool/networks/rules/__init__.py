"""What TensorRT lets a DLA do, as tables of rules that each name their source."""
