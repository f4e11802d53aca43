// With program.cu, all that the runtime looks up by name in a linked fatbin.
__constant__ int factor;
static __device__ int own;

__device__ int scaled(int x) { return factor * x; }
__device__ int (*pointer)(int) = scaled;

static __global__ void read_own(int *result) { *result = own; }

void set_and_read_own(int value, int *result) {
  cudaMemcpyToSymbol(own, &value, sizeof value);
  read_own<<<1, 1>>>(result);
}
