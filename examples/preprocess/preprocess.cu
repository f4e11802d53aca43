// Turns a camera's interleaved 8-bit RGB into the normalised fp16 planes that a network takes.
#include <cuda_fp16.h>

__constant__ float MEAN[3] = {123.675f, 116.28f, 103.53f};
__constant__ float DEVIATION[3] = {58.395f, 57.12f, 57.375f};

__global__ void preprocess(const unsigned char *rgb, __half *planes, int pixels) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= 3 * pixels) return;
  int channel = index / pixels, pixel = index % pixels;
  planes[index] = __float2half((rgb[3 * pixel + channel] - MEAN[channel]) / DEVIATION[channel]);
}
