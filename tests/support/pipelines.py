"""Small pipelines, and the files that they name."""

import textwrap
from pathlib import Path

from tests.doubles.build import double_model, tensor

KERNELS = """
__global__ void affine(const float *x, float *y, float factor, float added, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = x[at] * factor + added;
}
__global__ void bytes(const signed char *x, float *y) { *y = *x; }
"""


def write_pipeline(text, path="pipeline.yaml"):
    """Its first line, with the version, is added."""
    Path("k.cu").write_text(KERNELS)
    Path(path).write_text(f"version: 1\n{textwrap.dedent(text).lstrip()}")
    return path


def write_copier(path, given, made, shape=(1, 35, 3, 5), **options):
    """A model for the cuDLA double. Each side is a name, a type and a layout."""
    ports = ([tensor(name, shape, dtype, layout)] for name, dtype, layout in (given, made))
    Path(path).write_bytes(double_model(*ports, **options))
