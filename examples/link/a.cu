__device__ float to_fahrenheit(float celsius);

__global__ void convert(float *temperatures, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) temperatures[index] = to_fahrenheit(temperatures[index]);
}
