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

// A steady load for benchmarks/gpu_power.py. It needs exactly one thread for each element.
extern "C" __global__ void burn(float *out) {
  float value = threadIdx.x;
  for (int step = 0; step < 20000; step++) value = fmaf(value, 0.999f, 1.0f);
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

#ifndef __CUDACC_RTC__
#include <algorithm>
#include <cstdio>
#include <cstdlib>

constexpr int LAUNCHES = 200, RUNS = 101;

// The median microseconds a launch, between events. `prepare` is queued before the first event.
template <typename Prepare, typename Launch>
float median_us(cudaStream_t stream, Prepare prepare, Launch launch_all) {
  float milliseconds[RUNS];
  cudaEvent_t start, end;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  for (float &time : milliseconds) {
    prepare();
    cudaEventRecord(start, stream);
    launch_all();
    cudaEventRecord(end, stream);
    if (cudaEventSynchronize(end)) exit(1);
    cudaEventElapsedTime(&time, start, end);
  }
  std::sort(milliseconds, milliseconds + RUNS);
  return milliseconds[RUNS / 2] * 1000 / LAUNCHES;
}

// Times `ramp` three ways, since a plain loop cannot launch a short kernel as fast as it runs.
int main(int, char **arguments) {
  const int n = atoi(arguments[1]);
  float *p;
  cudaStream_t stream;
  cudaMalloc(&p, n * sizeof *p);
  cudaStreamCreate(&stream);
  auto nothing = [] {};
  auto hold_the_stream = [&] { spin<<<1, 1, 0, stream>>>(3'000'000); };
  auto loop = [&] {
    for (int launch = 0; launch < LAUNCHES; launch++) ramp<<<(n + 255) / 256, 256, 0, stream>>>(p, n);
  };
  printf("a loop: %f\n", median_us(stream, nothing, loop));
  printf("a loop queued ahead: %f\n", median_us(stream, hold_the_stream, loop));

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  loop();
  cudaStreamEndCapture(stream, &graph);
  if (cudaGraphInstantiateWithFlags(&replay, graph, 0)) return 1;
  printf("a graph: %f\n", median_us(stream, hold_the_stream, [&] { cudaGraphLaunch(replay, stream); }));
}
#endif
