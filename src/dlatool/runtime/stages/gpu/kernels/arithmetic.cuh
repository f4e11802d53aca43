// The per-element steps, bit for bit as backends/cpu/arithmetic.py and lookup.py define them.
#pragma once
#include "common.cuh"

// Unlike fmaxf and fminf, these pass a NaN along.
template <typename T> DEVICE T larger_of(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> DEVICE T smaller_of(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> DEVICE T clamped(T x, T low, T high) { return smaller_of(larger_of(x, low), high); }

// One instruction, where the compiler makes three of a product of widened factors.
DEVICE int64 widening_product(int32 a, int32 b) {
  int64 product;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

// Ties go away from zero. `half` is 2^(bits - 1).
template <typename T>
DEVICE T shift_right(T x, T half, int bits) {
  return (x + half + (x >> (8 * sizeof(T) - 1))) >> bits;
}

// The same, where adding `half` could overflow.
DEVICE int64 shift_right_carefully(int64 x, int bits) {
  int64 magnitude = (((x < 0 ? -x : x) >> (bits - 1)) + 1) >> 1;
  return x < 0 ? -magnitude : magnitude;
}

DEVICE float round_to_half(float x) { return float16(clamped(x, -65504.0f, 65504.0f)); }

DEVICE float round_to_half_away(float x) {
  float16 rounded;
  double nudged = clamped(x, -65504.0f, 65504.0f) * (1 + 0x1p-50);
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(rounded.bits) : "d"(nudged));
  return rounded;
}

DEVICE float half_logarithm(float x) {
  float result = log(double(x));
  return isfinite(result) ? round_to_half_away(result) : result;
}

struct Table {
  double is_exponential, exponent, start, end, below_from, slope_below, slope_above, last, entries[257];
};
struct Lut {
  Table tables[2];
  double when_mixed, when_below, when_above;
};
enum Side { BELOW, HIT, ABOVE };

DEVICE double evaluate(const Table &table, double x, Side &side) {
  double distance = x - table.start, index, fraction;
  if (table.is_exponential) {
    int exponent;
    fraction = 2 * frexp(distance, &exponent) - 1;
    index = exponent - 1 - table.exponent;
  } else {
    double position = ldexp(distance, -int(table.exponent));
    index = floor(position);
    fraction = position - index;
  }
  side = !(distance > 0) || index < 0 ? BELOW : index >= table.last || isinf(distance) ? ABOVE : HIT;
  if (side == BELOW) return table.entries[0] + (x - table.below_from) * table.slope_below;
  if (side == ABOVE) return table.entries[int(table.last)] + (x - table.end) * table.slope_above;
  const double *left = table.entries + int(index);
  return left[0] + (left[1] - left[0]) * fraction;
}

static __device__ __noinline__ double look_up(const Lut *lut, double x) {
  Side first_side, second_side;
  double first = evaluate(lut->tables[0], x, first_side), second = evaluate(lut->tables[1], x, second_side);
  if ((first_side == HIT) != (second_side == HIT)) return first_side == HIT ? first : second;
  if (first_side != second_side || first_side == HIT) return lut->when_mixed ? second : first;
  return (first_side == BELOW ? lut->when_below : lut->when_above) ? second : first;
}

DEVICE int32 look_up_integer(const Lut *lut, int64 x) {
  double value = look_up(lut, x);
  return clamped(trunc(value + copysign(0.5, value)), -2147483648.0, 2147483647.0);
}
