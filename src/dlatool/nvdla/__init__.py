"""From the descriptors in an open-NVDLA loadable to a typed graph of layers."""
