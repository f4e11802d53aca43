// Pooling with the hardware's rounding, as backends/cpu/pooling.py defines it.
//
// Inputs: 0 the source, 1 the padding value.
#include "arithmetic.cuh"

enum Method { AVERAGE, MAX, MIN };

// The 11 significant bits that PDP works in.
DEVICE float to_fp17(float x) {
  int exponent;
  float mantissa = frexpf(x, &exponent);
  return ldexpf(rintf(mantissa * 2048), exponent - 11);
}

DEVICE int32 added(int32 a, int32 b) { return a + b; }
DEVICE float added(float a, float b) { return to_fp17(a + b); }

DEVICE int32 divided(int32 sum, int count) { return shift_right(int64(sum) * (65536 / count), 32768LL, 16); }
DEVICE float divided(float sum, int count) { return to_fp17(sum * to_fp17(1.0f / count)); }

DEVICE int32 finite(int32 x) { return x; }
DEVICE float finite(float x) { return round_to_half(x); }

DEVICE WORKING_TYPE combined(WORKING_TYPE a, WORKING_TYPE b) {
  return METHOD == MAX ? larger_of(a, b) : METHOD == MIN ? smaller_of(a, b) : added(a, b);
}

extern "C" __global__ void KERNEL(const Arguments arguments) {
  Place<HEIGHT, WIDTH, PITCH, RUN> place;
  if (place.sample >= arguments.samples) return;
  WORKING_TYPE total[RUN], line[RUN];
  Run<OUTPUT_TYPE, RUN, PITCH> values;
#pragma unroll
  for (int row = 0; row < WINDOW_HEIGHT; row++) {
#pragma unroll
    for (int column = 0; column < WINDOW_WIDTH; column++) {
      int y = place.y * STRIDE_Y - PADDING_TOP + row, x = place.x * STRIDE_X - PADDING_LEFT + column;
      if (unsigned(y) < SOURCE_HEIGHT && unsigned(x) < SOURCE_WIDTH)
        values.load(arguments.inputs[0], (place.sample * SOURCE_HEIGHT + y) * SOURCE_WIDTH + x, place.channel);
      else
        values.load(arguments.inputs[1], 0, 0);
#pragma unroll
      for (int lane = 0; lane < RUN; lane++)
        line[lane] = column ? combined(line[lane], values[lane]) : WORKING_TYPE(values[lane]);
    }
#pragma unroll
    for (int lane = 0; lane < RUN; lane++) total[lane] = row ? combined(total[lane], line[lane]) : line[lane];
  }
#pragma unroll
  for (int lane = 0; lane < RUN; lane++) {
    if (METHOD == AVERAGE) total[lane] = finite(divided(divided(total[lane], WINDOW_WIDTH), WINDOW_HEIGHT));
    values[lane] = CHANNELS == PITCH || place.channel + lane < CHANNELS ? OUTPUT_TYPE(total[lane]) : OUTPUT_TYPE{};
  }
  values.store(arguments.output, place.pixel, place.channel);
}
