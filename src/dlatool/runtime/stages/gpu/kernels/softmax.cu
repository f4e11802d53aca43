// Softmax over the channels of one pixel, with a warp for each sample.
#include "arithmetic.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  int64 sample = thread_number() / 32;
  int lane = threadIdx.x % 32;
  if (sample >= arguments.samples) return;
  const SOURCE_TYPE *scores = arguments.input<SOURCE_TYPE>(0) + sample * SOURCE_PITCH;
  float *shares = static_cast<float *>(arguments.output) + sample * PITCH;

  float best = scores[0];
  for (int channel = lane; channel < CHANNELS; channel += 32) best = larger_of<float>(best, scores[channel]);
  for (int distance = 16; distance; distance /= 2) best = larger_of(best, __shfl_xor_sync(~0u, best, distance));
  for (int channel = lane; channel < CHANNELS; channel += 32) shares[channel] = exp(double(scores[channel] - best));
  __syncwarp();
  // In order, as NVIDIA's runtime adds them.
  float sum = 0;
  for (int channel = 0; channel < CHANNELS; channel++) sum += shares[channel];
  __syncwarp();
  for (int channel = lane; channel < PITCH; channel += 32) shares[channel] = channel < CHANNELS ? shares[channel] / sum : 0;
}
