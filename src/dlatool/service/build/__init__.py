"""`dlatool build`: from an ONNX model to a prepared folder, and from that to a loadable."""
