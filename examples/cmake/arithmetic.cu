#include "arithmetic.cuh"

__constant__ float factor;

__device__ float scale_and_add(float x, float y) { return factor * x + y; }
