"""The largest ONNX model that is read."""

# With any weights in other files. It is also the most that Protocol Buffers can hold.
MAX_FILE_BYTES = (2 << 30) - 1
MAX_NODES = 100_000
