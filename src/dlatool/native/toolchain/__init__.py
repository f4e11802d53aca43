"""The CUDA toolkit's compilers and linker."""
