// Spreads equal ranges of channels over blocks of pixels.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  constexpr int RANGE = SOURCE_CHANNELS / (BLOCK_HEIGHT * BLOCK_WIDTH);
  Place<HEIGHT, WIDTH, PITCH> place;
  if (place.sample >= arguments.samples) return;
  int64 pixel = (place.sample * SOURCE_HEIGHT + place.y / BLOCK_HEIGHT) * SOURCE_WIDTH + place.x / BLOCK_WIDTH;
  int channel = (place.y % BLOCK_HEIGHT * BLOCK_WIDTH + place.x % BLOCK_WIDTH) * RANGE + place.channel;
  static_cast<OUTPUT_TYPE *>(arguments.output)[place.pixel * PITCH + place.channel] =
      place.channel < CHANNELS ? arguments.input<OUTPUT_TYPE>(0)[pixel * SOURCE_PITCH + channel] : OUTPUT_TYPE{};
}
