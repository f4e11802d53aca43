// The types of elements, under NumPy's names.
#pragma once

#define DEVICE static __device__ __forceinline__

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using int64 = long long;
using float32 = float;
using float64 = double;

// Our own, so that no header of the toolkit is needed.
struct float16 {
  unsigned short bits;

  float16() = default;
  __device__ __forceinline__ explicit float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ __forceinline__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};
