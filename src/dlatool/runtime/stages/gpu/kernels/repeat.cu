// Gives every sample the same bytes: data that the loadable itself holds.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<1, 1, PITCH> place;
  if (place.sample >= arguments.samples) return;
  static_cast<uint8 *>(arguments.output)[place.sample * PITCH + place.channel] = arguments.input<uint8>(0)[place.channel];
}
