// The kernels that benchmarks/gpu_timing.py times, and a C program that times them with events.
extern "C" __global__ void spin(long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

extern "C" __global__ void ramp(float *p, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) p[i] = i;
}

#ifndef __CUDACC_RTC__
#include <algorithm>
#include <cstdio>
#include <cstdlib>

// Prints the median microseconds a launch of `ramp`, over runs of launches in a row.
int main(int, char **arguments) {
  const int n = atoi(arguments[1]), launches = 200, runs = 101;
  float *p, milliseconds[runs];
  cudaEvent_t start, end;
  cudaMalloc(&p, n * sizeof *p);
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  for (float &time : milliseconds) {
    cudaEventRecord(start);
    for (int launch = 0; launch < launches; launch++) ramp<<<(n + 255) / 256, 256>>>(p, n);
    cudaEventRecord(end);
    if (cudaEventSynchronize(end)) return 1;
    cudaEventElapsedTime(&time, start, end);
  }
  std::sort(milliseconds, milliseconds + runs);
  printf("%f\n", milliseconds[runs / 2] * 1000 / launches);
}
#endif
