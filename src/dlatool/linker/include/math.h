#pragma once
// NVRTC has the functions built in.
#undef INFINITY
#undef NAN
#undef HUGE_VALF
#undef HUGE_VAL
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_bit_cast(double, 0x7ff0000000000000)
