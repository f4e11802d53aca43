// Convolution as an implicit matrix product on tensor cores, with its per-element steps behind it.
//
// A row is an output pixel, a column is a kernel, and the depth runs over the window's pixels and
// their channels. A block works through its tile 64 bytes of depth at a time, several slices ahead.
// The host orders the kernels so that each thread ends up with adjacent channels of its pixels,
// which it can then store straight from its registers.
//
// Inputs: 0 the source, 1 the weights, 2 sixteen bytes of the padding value.
#include "tensor_cores.cuh"

constexpr int SLICE_BYTES = 64;
constexpr int THREADS = 32 * (TILE_ROWS / WARP_ROWS) * (TILE_COLUMNS / WARP_COLUMNS);
constexpr int PIXEL_BYTES = SOURCE_PITCH * sizeof(SOURCE_TYPE);
constexpr int DEPTH_BYTES = WINDOW_HEIGHT * WINDOW_WIDTH * PIXEL_BYTES;
constexpr int SLICES = (DEPTH_BYTES + SLICE_BYTES - 1) / SLICE_BYTES;
constexpr int STAGE_BYTES = (TILE_ROWS + TILE_COLUMNS) * SLICE_BYTES;
constexpr int COLUMN_TILES = (CHANNELS + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr int ROW_FRAGMENTS = WARP_ROWS / 16, COLUMN_FRAGMENTS = WARP_COLUMNS / 8;

// Rows swap their 16-byte chunks around, so that any 8 rows lie in different banks.
DEVICE int swizzled(int row, int byte) { return row * SLICE_BYTES + (byte ^ (row / 2 % 4 * 16)); }

// One thread's share in gathering the source into a tile's rows.
struct Gatherer {
  static constexpr int BYTES = smaller(16, PIXEL_BYTES);
  static constexpr int ACROSS = SLICE_BYTES / BYTES, DOWN = THREADS / ACROSS, ROWS = TILE_ROWS / DOWN;
  int window_start[ROWS], top[ROWS], left[ROWS];

  __device__ __forceinline__ Gatherer(unsigned first_pixel, unsigned pixels) {
#pragma unroll
    for (int at = 0; at < ROWS; at++) {
      // Rows past the end repeat the last pixel, and are never stored.
      unsigned pixel = min(first_pixel + threadIdx.x / ACROSS + at * DOWN, pixels - 1);
      int sample = pixel / (HEIGHT * WIDTH);
      top[at] = int(pixel / WIDTH % HEIGHT) * STRIDE_Y - PADDING_TOP;
      left[at] = int(pixel % WIDTH) * STRIDE_X - PADDING_LEFT;
      window_start[at] = ((sample * SOURCE_HEIGHT + top[at]) * SOURCE_WIDTH + left[at]) * PIXEL_BYTES;
    }
  }

  __device__ __forceinline__ void start(const Arguments &arguments, int slice, char *stage) const {
    unsigned byte = threadIdx.x % ACROSS * BYTES, depth = slice * SLICE_BYTES + byte, tap = depth / PIXEL_BYTES;
    int down = tap / WINDOW_WIDTH * DILATION_Y, across = tap % WINDOW_WIDTH * DILATION_X;
    if (WINDOW_HEIGHT * WINDOW_WIDTH == 1) down = across = 0;
    int offset = (down * SOURCE_WIDTH + across) * PIXEL_BYTES + depth % PIXEL_BYTES;
#pragma unroll
    for (int at = 0; at < ROWS; at++) {
      bool is_inside = (DEPTH_BYTES % SLICE_BYTES == 0 || depth < DEPTH_BYTES) &&
                       (!READS_PADDING || (unsigned(top[at] + down) < SOURCE_HEIGHT && unsigned(left[at] + across) < SOURCE_WIDTH));
      const char *from = is_inside ? arguments.input<char>(0) + (window_start[at] + offset) : arguments.input<char>(2);
      start_copy<BYTES>(stage + swizzled(threadIdx.x / ACROSS + at * DOWN, byte), from, is_inside || !PADS_WITH_ZERO);
    }
  }
};

// The host has laid each slice of each tile of weights out as it lies in shared memory.
DEVICE void start_weights(const char *tile, int slice, char *stage) {
  constexpr int BYTES = TILE_COLUMNS * SLICE_BYTES;
#pragma unroll
  for (int done = 0; done < BYTES; done += 16 * THREADS) {
    int at = done + 16 * threadIdx.x;
    if (BYTES % (16 * THREADS) == 0 || at < BYTES)
      start_copy<16>(stage + TILE_ROWS * SLICE_BYTES + at, tile + slice * BYTES + at, true);
  }
}

using Sums = SUM_TYPE[ROW_FRAGMENTS][COLUMN_FRAGMENTS][4];

DEVICE void multiply_slice(Sums &sums, const char *stage, int warp_row, int warp_column) {
  int lane = threadIdx.x % 32;
#pragma unroll
  for (int byte = 0; byte < SLICE_BYTES; byte += 32) {
    unsigned rows[ROW_FRAGMENTS][4], columns[4];
#pragma unroll
    for (int i = 0; i < ROW_FRAGMENTS; i++)
      load_matrices(rows[i], stage + swizzled(warp_row + 16 * i + lane % 16, byte + lane / 16 * 16));
#pragma unroll
    for (int j = 0; j < COLUMN_FRAGMENTS; j += 2) {
      int column = warp_column + 8 * j + lane % 8 + lane / 16 * 8;
      load_matrices(columns, stage + swizzled(TILE_ROWS + column, byte + lane / 8 % 2 * 16));
#pragma unroll
      for (int i = 0; i < ROW_FRAGMENTS; i++) {
        multiply(sums[i][j], rows[i], columns[0], columns[1]);
        multiply(sums[i][j + 1], rows[i], columns[2], columns[3]);
      }
    }
  }
}

DEVICE void finish(const Arguments &arguments, const Sums &sums, unsigned first_pixel, unsigned pixels, int channel) {
  constexpr int LENGTH = 2 * COLUMN_FRAGMENTS, ROWS = 2 * ROW_FRAGMENTS;
  Steps<LENGTH> steps;
  steps.load_channels(arguments, channel);
  // All are asked for before any is used, so that their latencies overlap.
  typename Steps<LENGTH>::Elements elements[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++) elements[row].load(arguments, min(first_pixel + 8 * row, pixels - 1), channel);
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    Run<OUTPUT_TYPE, LENGTH, PITCH> result;
#pragma unroll
    for (int lane = 0; lane < LENGTH; lane++) {
      OUTPUT_TYPE value = steps.apply(arguments, elements[row], lane, sums[row / 2][lane / 2][row % 2 * 2 + lane % 2]);
      result[lane] = CHANNELS == PITCH || channel + lane < CHANNELS ? value : OUTPUT_TYPE{};
    }
    if (first_pixel + 8 * row < pixels) result.store(arguments.output, first_pixel + 8 * row, channel);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) KERNEL(const Arguments arguments) {
  __shared__ alignas(128) char stages[smaller(STAGES, SLICES)][STAGE_BYTES];
  // Neighbouring blocks share their rows, which then come from the cache.
  unsigned first_pixel = blockIdx.x / COLUMN_TILES * TILE_ROWS, pixels = arguments.samples * HEIGHT * WIDTH;
  int column_tile = blockIdx.x % COLUMN_TILES, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int warp_row = warp / (TILE_COLUMNS / WARP_COLUMNS) * WARP_ROWS;
  int warp_column = warp % (TILE_COLUMNS / WARP_COLUMNS) * WARP_COLUMNS;
  const char *weights = arguments.input<char>(1) + int64(column_tile) * SLICES * TILE_COLUMNS * SLICE_BYTES;
  Gatherer gatherer(first_pixel, pixels);

  auto start_slice = [&](int slice, int stage) {
    if (slice < SLICES) {
      gatherer.start(arguments, slice, stages[stage]);
      start_weights(weights, slice, stages[stage]);
    }
    end_group_of_copies();
  };

  Sums sums = {};
#pragma unroll
  for (int slice = 0; slice < STAGES - 1; slice++) start_slice(slice, slice);
#pragma unroll 1
  for (int first = 0; first < SLICES; first += STAGES)
#pragma unroll
    for (int stage = 0; stage < smaller(STAGES, SLICES); stage++)
      if (SLICES % STAGES == 0 || first + stage < SLICES) {
        wait_for_copies<STAGES - 2>();
        start_slice(first + stage + STAGES - 1, (stage + STAGES - 1) % STAGES);
        multiply_slice(sums, stages[stage], warp_row, warp_column);
      }
  int channel = column_tile * TILE_COLUMNS + warp_column + lane % 4 * 2 * COLUMN_FRAGMENTS;
  finish(arguments, sums, first_pixel + warp_row + lane / 4, pixels, channel);
}
