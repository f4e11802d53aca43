#pragma once
#include <cuda/std/cstdint>

#ifndef SIZE_MAX
#define SIZE_MAX 18446744073709551615UL
#endif
