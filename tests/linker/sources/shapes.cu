// Kernels whose names, parameters and resources are awkward to read.
struct Pair { char tag; double value; };
struct Large { int table[2000]; };
extern __shared__ float dynamic[];

namespace image {
template <typename T>
__global__ void blur(T *p, char radius, Pair pair, short last) {
  __shared__ T tile[96];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = tile[radius] + pair.value + last + dynamic[0];
}
template __global__ void blur<float>(float *, char, Pair, short);
}  // namespace image

__global__ void deep(int *p) {
  volatile int local[40];
  local[p[0]] = 1;
  p[1] = local[p[2]];
}

extern "C" __global__ void large(int *p, Large large) { *p = large.table[1999]; }
