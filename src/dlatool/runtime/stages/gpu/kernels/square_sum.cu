// The sum of squares over a centred window of channels, in rising order.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<HEIGHT, WIDTH, PITCH> place;
  if (place.sample >= arguments.samples) return;
  const SOURCE_TYPE *pixel = arguments.input<SOURCE_TYPE>(0) + place.pixel * SOURCE_PITCH;
  OUTPUT_TYPE sum = 0;
  for (int channel = place.channel - WINDOW / 2; channel <= place.channel + WINDOW / 2; channel++)
    if (unsigned(channel) < CHANNELS && place.channel < CHANNELS)
      sum += OUTPUT_TYPE(pixel[channel]) * OUTPUT_TYPE(pixel[channel]);
  static_cast<OUTPUT_TYPE *>(arguments.output)[place.pixel * PITCH + place.channel] = sum;
}
