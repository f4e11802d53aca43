#pragma once
// NVRTC has the functions built in.
#include <cuda/std/limits>

#undef INFINITY
#undef NAN
#undef HUGE_VALF
#undef HUGE_VAL
#define INFINITY ::cuda::std::numeric_limits<float>::infinity()
#define NAN ::cuda::std::numeric_limits<float>::quiet_NaN()
#define HUGE_VALF ::cuda::std::numeric_limits<float>::infinity()
#define HUGE_VAL ::cuda::std::numeric_limits<double>::infinity()
