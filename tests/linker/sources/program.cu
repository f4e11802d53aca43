#include <cstdio>

extern __constant__ int factor;
extern __device__ int (*pointer)(int);
__device__ int scaled(int);
void set_and_read_own(int, int *);

__managed__ int results[4];

template <int N> __global__ void direct() { results[0] = scaled(N); }
__global__ void indirect() { results[1] = pointer(5); }
__global__ void child() { results[3] = 99; }
#ifdef FROM_THE_GPU
__global__ void parent() { child<<<1, 1>>>(); }
#else
#define parent child
#endif

int main() {
  const int three = 3;
  cudaMemcpyToSymbol(factor, &three, sizeof three);
  direct<4><<<1, 1>>>();
  indirect<<<1, 1>>>();
  set_and_read_own(7, results + 2);
  parent<<<1, 1>>>();
  cudaDeviceSynchronize();
  std::printf("%d %d %d %d %s", results[0], results[1], results[2], results[3],
              cudaGetErrorName(cudaGetLastError()));
}
