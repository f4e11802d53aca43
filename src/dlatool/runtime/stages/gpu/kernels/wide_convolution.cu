// Convolution whose sums or weights are too wide for tensor cores: int16, and folded Winograd.
//
// Inputs: 0 the source, 1 the weights by row, column, channel and kernel, 2 the padding value.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<HEIGHT, WIDTH, PITCH> place;
  if (place.sample >= arguments.samples) return;
  Run<OUTPUT_TYPE, 1, PITCH> result = {};
  if (place.channel < CHANNELS) {
    const WEIGHT_TYPE *weight = arguments.input<WEIGHT_TYPE>(1) + place.channel;
    SUM_TYPE sum = 0;
    for (int tap = 0; tap < WINDOW_HEIGHT * WINDOW_WIDTH; tap++) {
      int y = place.y * STRIDE_Y - PADDING_TOP + tap / WINDOW_WIDTH * DILATION_Y;
      int x = place.x * STRIDE_X - PADDING_LEFT + tap % WINDOW_WIDTH * DILATION_X;
      bool is_inside = unsigned(y) < SOURCE_HEIGHT && unsigned(x) < SOURCE_WIDTH;
      int64 start = ((place.sample * SOURCE_HEIGHT + y) * SOURCE_WIDTH + x) * SOURCE_PITCH;
      for (int channel = 0; channel < SOURCE_CHANNELS; channel++, weight += CHANNELS) {
        SOURCE_TYPE value = is_inside ? arguments.input<SOURCE_TYPE>(0)[start + channel] : *arguments.input<SOURCE_TYPE>(2);
        sum += SUM_TYPE(value) * SUM_TYPE(*weight);
      }
    }
    Steps<1> steps;
    Steps<1>::Elements elements;
    steps.load_channels(arguments, place.channel);
    elements.load(arguments, place.pixel, place.channel);
    result[0] = steps.apply(arguments, elements, 0, sum);
  }
  result.store(arguments.output, place.pixel, place.channel);
}
