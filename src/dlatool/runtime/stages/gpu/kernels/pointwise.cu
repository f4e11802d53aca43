// Per-element steps that no convolution comes before. Input 0 is the source.
#include "common.cuh"

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<HEIGHT, WIDTH, PITCH, RUN> place;
  if (place.sample >= arguments.samples) return;
  Run<SOURCE_TYPE, RUN, SOURCE_PITCH> source;
  Run<OUTPUT_TYPE, RUN, PITCH> result;
  Steps<RUN> steps;
  Steps<RUN>::Elements elements;
  source.load(arguments.inputs[0], place.pixel, place.channel);
  steps.load_channels(arguments, place.channel);
  elements.load(arguments, place.pixel, place.channel);
#pragma unroll
  for (int lane = 0; lane < RUN; lane++)
    result[lane] = place.channel + lane < CHANNELS ? steps.apply(arguments, elements, lane, source[lane]) : OUTPUT_TYPE{};
  result.store(arguments.output, place.pixel, place.channel);
}
