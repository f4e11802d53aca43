// Where an element lies in a sample's bytes, as tensors/placement.py defines it.
#pragma once
#include "common.cuh"

DEVICE int64 byte_of(int channel, int y, int x) {
  return OFFSET + int64(channel / LANES) * SURFACE_STRIDE + int64(y) * LINE_STRIDE + int64(x) * PIXEL_STRIDE +
         channel % LANES * LANE_STRIDE;
}
