// From an NV12 frame to the network's grey image, with values from 0 to 1.
// Each block makes one pixel, as the mean of the luma that it covers.
__global__ void shrink(const unsigned char *frame, float *image, int width, int height) {
  constexpr float BLACK = 16, WHITE = 235;
  const int left = blockIdx.x * width / gridDim.x, across = (blockIdx.x + 1) * width / gridDim.x - left;
  const int top = blockIdx.y * height / gridDim.y, down = (blockIdx.y + 1) * height / gridDim.y - top;

  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  int sum = 0;
  for (int at = threadIdx.x; at < across * down; at += blockDim.x)
    sum += frame[(top + at / across) * width + left + at % across];
  atomicAdd(&total, sum);
  __syncthreads();

  if (threadIdx.x == 0) {
    const float luma = float(total) / (across * down);
    image[blockIdx.y * gridDim.x + blockIdx.x] = __saturatef((luma - BLACK) / (WHITE - BLACK));
  }
}
