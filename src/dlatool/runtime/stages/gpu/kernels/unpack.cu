// From the DLA's layout to a value. Elements are copied as bytes, since they may be unaligned.
#include "placement.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<HEIGHT, WIDTH, PITCH, RUN> place;
  if (place.sample >= arguments.samples) return;
  const char *bytes = arguments.input<char>(0) + place.sample * SOURCE_PITCH;
  Run<OUTPUT_TYPE, RUN, PITCH> values = {};
#pragma unroll
  for (int lane = 0; lane < RUN; lane++)
    if (place.channel + lane < CHANNELS)
      memcpy(&values[lane], bytes + byte_of(place.channel + lane, place.y, place.x), sizeof(OUTPUT_TYPE));
  values.store(arguments.output, place.pixel, place.channel);
}
