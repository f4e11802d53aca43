"""The emulator on a GPU: the graph of the cpu backend, as kernels specialised at run time."""
