// What every kernel shares. The source that includes one first defines its sizes as macros.
//
// Values are NHWC. A pixel's channels are padded to a pitch, and every kernel zeroes that padding.
#pragma once
#include "types.cuh"

struct Arguments {
  void *output;
  const void *inputs[INPUT_COUNT];
  int64 numbers[NUMBER_COUNT];
  int64 samples;

  template <typename T>
  __device__ __forceinline__ const T *input(int index) const {
    return static_cast<const T *>(inputs[index]);
  }
};

DEVICE constexpr int smaller(int a, int b) { return a < b ? a : b; }

DEVICE int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Adjacent channels of one pixel, moved in pieces of up to 16 bytes.
template <typename T, int LENGTH, int LANES_IN_PIXEL>
struct Run {
  static constexpr int PIECE = smaller(smaller(LENGTH, 16 / sizeof(T)), LANES_IN_PIXEL & -LANES_IN_PIXEL);
  struct alignas(PIECE * sizeof(T)) Piece { T lanes[PIECE]; };
  Piece pieces[LENGTH / PIECE];

  __device__ __forceinline__ T &operator[](int lane) {
    return pieces[lane / PIECE].lanes[lane % PIECE];
  }

  __device__ __forceinline__ void load(const void *values, int64 pixel, int channel) {
    auto from = reinterpret_cast<const Piece *>(static_cast<const T *>(values) + pixel * LANES_IN_PIXEL + channel);
#pragma unroll
    for (int at = 0; at < LENGTH / PIECE; at++)
      pieces[at] = channel + at * PIECE < LANES_IN_PIXEL ? from[at] : Piece{};
  }

  __device__ __forceinline__ void store(void *values, int64 pixel, int channel) const {
    auto to = reinterpret_cast<Piece *>(static_cast<T *>(values) + pixel * LANES_IN_PIXEL + channel);
#pragma unroll
    for (int at = 0; at < LENGTH / PIECE; at++)
      if (channel + at * PIECE < LANES_IN_PIXEL) to[at] = pieces[at];
  }
};

// The place of a thread that has LENGTH channels of one pixel of a value of that size.
template <int LINES, int PIXELS_IN_LINE, int LANES_IN_PIXEL, int LENGTH = 1>
struct Place {
  int64 pixel, sample;
  int y, x, channel;

  __device__ __forceinline__ Place() {
    constexpr int RUNS = (LANES_IN_PIXEL + LENGTH - 1) / LENGTH;
    // A launch has under 2^32 threads, and 32-bit division is much the cheaper.
    unsigned thread = thread_number(), at = thread / RUNS;
    channel = thread % RUNS * LENGTH;
    pixel = at, x = at % PIXELS_IN_LINE, y = at / PIXELS_IN_LINE % LINES, sample = at / PIXELS_IN_LINE / LINES;
  }
};
