__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) * 3 + fibonacci(n - 2); }
extern "C" __global__ void recurse(int *p) { *p = fibonacci(*p); }
