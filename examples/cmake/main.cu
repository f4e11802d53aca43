#include <cstdio>

#include "arithmetic.cuh"

__managed__ float values[4] = {1, 2, 3, 4};

__global__ void saxpy(float y) { values[threadIdx.x] = scale_and_add(values[threadIdx.x], y); }

int main() {
  const float ten = 10;
  cudaMemcpyToSymbol(factor, &ten, sizeof ten);
  saxpy<<<1, 4>>>(0.5f);
  cudaDeviceSynchronize();
  if (cudaError_t error = cudaGetLastError()) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return 1;
  }
  std::printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
}
