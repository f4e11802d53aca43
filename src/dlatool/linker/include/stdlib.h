#pragma once
// NVRTC has abs, malloc and free built in. glibc's header also brings in these.
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
