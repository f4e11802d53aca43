// Copies one box of a value into another, for slices and concatenation.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<BOX_HEIGHT, BOX_WIDTH, BOX_CHANNELS> place;
  if (place.sample >= arguments.samples) return;
  int64 from = (place.sample * SOURCE_HEIGHT + FROM_Y + place.y) * SOURCE_WIDTH + FROM_X + place.x;
  int64 to = (place.sample * HEIGHT + TO_Y + place.y) * WIDTH + TO_X + place.x;
  static_cast<OUTPUT_TYPE *>(arguments.output)[to * PITCH + TO_CHANNEL + place.channel] =
      arguments.input<OUTPUT_TYPE>(0)[from * SOURCE_PITCH + FROM_CHANNEL + place.channel];
}
