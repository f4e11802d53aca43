// From a value to the DLA's layout, with zeros in the unused lanes of the last group.
#include "placement.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<SOURCE_HEIGHT, SOURCE_WIDTH, (SOURCE_CHANNELS + LANES - 1) / LANES * LANES> place;
  if (place.sample >= arguments.samples) return;
  SOURCE_TYPE value = {};
  if (place.channel < SOURCE_CHANNELS) value = arguments.input<SOURCE_TYPE>(0)[place.pixel * SOURCE_PITCH + place.channel];
  char *bytes = static_cast<char *>(arguments.output) + place.sample * PITCH;
  memcpy(bytes + byte_of(place.channel, place.y, place.x), &value, sizeof value);
}
