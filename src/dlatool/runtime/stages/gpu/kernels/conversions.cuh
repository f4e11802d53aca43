// Between dense float32 NCHW and a model's layout, with the very bits of tensors/conversion.py.
//
// A Layout has the numbers of pipeline/macros.py. A thread moves one pixel of one group of channels.
#pragma once
#include "types.cuh"

struct ClipCounts {
  unsigned clipped, not_numbers;
};

template <typename T, int LEAST, int MOST>
DEVICE T quantised(float value, double scale, float reciprocal, ClipCounts &tally) {
  // Doubles are slow on a Jetson, and only a value close to a half can need one.
  float estimate = value * reciprocal, steps = rintf(estimate);
  if (!(fabsf(estimate - steps) < 0.5f - fabsf(estimate) * 0x1p-21f)) steps = rint(value / scale);
  tally.not_numbers += steps != steps;
  tally.clipped += steps < LEAST || steps > MOST;
  return T(fminf(fmaxf(steps, LEAST), MOST));
}

DEVICE void store(int8 &to, float value, double scale, float reciprocal, ClipCounts &tally) {
  to = quantised<int8, -128, 127>(value, scale, reciprocal, tally);
}

DEVICE void store(uint8 &to, float value, double scale, float reciprocal, ClipCounts &tally) {
  to = quantised<uint8, 0, 255>(value, scale, reciprocal, tally);
}

DEVICE void store(int16 &to, float value, double scale, float reciprocal, ClipCounts &tally) {
  to = quantised<int16, -32768, 32767>(value, scale, reciprocal, tally);
}

DEVICE void store(uint16 &to, float value, double scale, float reciprocal, ClipCounts &tally) {
  to = quantised<uint16, 0, 65535>(value, scale, reciprocal, tally);
}

// In both floating types, the largest finite number is the one before infinity.
DEVICE void store(float16 &to, float value, double, float, ClipCounts &tally) {
  unsigned bits = __float_as_uint(value);
  to = float16(value);
  if (value != value) tally.not_numbers++, to.bits = bits >> 16 & 0x8000 | 0x7E00 | bits >> 13 & 0x3FF;
  else if ((to.bits & 0x7FFF) == 0x7C00) tally.clipped++, to.bits--;
}

DEVICE void store(float32 &to, float value, double, float, ClipCounts &tally) {
  tally.not_numbers += value != value;
  tally.clipped += isinf(value);
  to = isinf(value) ? __uint_as_float(__float_as_uint(value) - 1) : value;
}

template <typename Layout>
struct Atom {
  static constexpr int GROUPS = (Layout::C + Layout::LANES - 1) / Layout::LANES;
  static constexpr int64 PLANE = Layout::H * Layout::W;
  struct alignas(Layout::ALIGNMENT) Bytes { char bytes[Layout::PIXEL_STRIDE]; };

  int channel;  // its first
  int64 byte, element;  // where it starts, packed and dense

  __device__ __forceinline__ Atom(int64 index) {
    int64 pixel = index % PLANE, group = index / PLANE % GROUPS, sample = index / PLANE / GROUPS;
    channel = group * Layout::LANES;
    byte = sample * Layout::SAMPLE_STRIDE + group * Layout::SURFACE_STRIDE +
           pixel / Layout::W * Layout::LINE_STRIDE + pixel % Layout::W * Layout::PIXEL_STRIDE;
    element = (sample * Layout::C + channel) * PLANE + pixel;
  }
};

#define FOR_EACH_ATOM(index)                                          \
  for (int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;    \
       index < samples * Atom<Layout>::GROUPS * Atom<Layout>::PLANE; index += int64(gridDim.x) * blockDim.x)

// `counts` is in the host's memory, so a block writes to it only if it has something to tell.
template <typename Layout>
DEVICE void pack(const char *dense, char *packed, int64 samples, double scale, float reciprocal, ClipCounts *counts) {
  using Bytes = typename Atom<Layout>::Bytes;
  __shared__ ClipCounts of_block;
  ClipCounts tally = {};
  if (!threadIdx.x) of_block = {};
  FOR_EACH_ATOM(index) {
    Atom<Layout> atom(index);
    const float *values = reinterpret_cast<const float *>(dense) + atom.element;
    typename Layout::Stored lanes[Layout::LANES] = {};
#pragma unroll
    for (int lane = 0; lane < Layout::LANES; lane++)
      if (atom.channel + lane < Layout::C) store(lanes[lane], values[lane * atom.PLANE], scale, reciprocal, tally);
    Bytes bytes;
    memcpy(&bytes, lanes, sizeof bytes);
    *reinterpret_cast<Bytes *>(packed + atom.byte) = bytes;
  }
  if (!__syncthreads_or(tally.clipped || tally.not_numbers)) return;
  atomicAdd(&of_block.clipped, tally.clipped);
  atomicAdd(&of_block.not_numbers, tally.not_numbers);
  __syncthreads();
  if (!threadIdx.x) counts[blockIdx.x] = of_block;
}

template <typename Layout>
DEVICE void unpack(const char *packed, char *dense, int64 samples, double scale, float, ClipCounts *) {
  using Bytes = typename Atom<Layout>::Bytes;
  FOR_EACH_ATOM(index) {
    Atom<Layout> atom(index);
    float *values = reinterpret_cast<float *>(dense) + atom.element;
    Bytes bytes = *reinterpret_cast<const Bytes *>(packed + atom.byte);
    typename Layout::Stored lanes[Layout::LANES];
    memcpy(lanes, &bytes, sizeof bytes);
#pragma unroll
    for (int lane = 0; lane < Layout::LANES; lane++)
      if (atom.channel + lane < Layout::C) values[lane * atom.PLANE] = float(lanes[lane]) * float(scale);
  }
}
