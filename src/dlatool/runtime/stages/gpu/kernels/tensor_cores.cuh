// Copies and matrix products for each generation of GPU, behind the fragment layout of Ampere's.
//
// A warp multiplies 16 rows by 8 columns over 32 bytes of depth: 32 of int8, or 16 of fp16.
#pragma once
#include "common.cuh"

// Tests set this to run an older generation's code on a newer GPU.
#ifndef GENERATION
#define GENERATION __CUDA_ARCH__
#endif

DEVICE unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Starts a copy into shared memory, of zeros unless `is_wanted`.
template <int BYTES>
DEVICE void start_copy(char *to, const char *from, bool is_wanted) {
#if GENERATION >= 800
  int size = is_wanted ? BYTES : 0;
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(size));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)), "l"(from), "r"(size), "n"(BYTES));
#else
  struct alignas(BYTES) Bytes { int words[BYTES / 4]; };
  *reinterpret_cast<Bytes *>(to) = is_wanted ? *reinterpret_cast<const Bytes *>(from) : Bytes{};
#endif
}

DEVICE void end_group_of_copies() {
#if GENERATION >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

template <int GROUPS_LEFT>
DEVICE void wait_for_copies() {
#if GENERATION >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
#endif
  __syncthreads();
}

// Four matrices of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
DEVICE void load_matrices(unsigned (&words)[4], const char *row) {
#if GENERATION >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row)));
#else
  int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; matrix++)
    words[matrix] = reinterpret_cast<const unsigned *>(__shfl_sync(~0u, int64(row), 8 * matrix + lane / 4))[lane % 4];
#endif
}

#if GENERATION >= 800
DEVICE void multiply(int32 (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#else
// Over 16 bytes of depth, for the upper and the lower 8 rows.
#if GENERATION >= 750
DEVICE void multiply_half_depth(int32 (&sums)[4], unsigned upper, unsigned lower, unsigned b) {
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%6}, {%0, %1};"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%6}, {%2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper), "r"(lower), "r"(b));
}

DEVICE void multiply_half_depth(float (&sums)[4], unsigned upper, unsigned lower, unsigned b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper), "r"(lower), "r"(b));
}
#else
// Xavier's tensor cores have no documented fragment layout, so there the lanes exchange words.
DEVICE void add_products(int32 &sum, unsigned a, unsigned b) { sum = __dp4a(int(a), int(b), sum); }

DEVICE void add_products(float &sum, unsigned a, unsigned b) {
  for (int shift = 0; shift < 32; shift += 16) {
    float16 left, right;
    left.bits = a >> shift, right.bits = b >> shift;
    sum += float(left) * float(right);
  }
}

template <typename Sum>
DEVICE void multiply_half_depth(Sum (&sums)[4], unsigned upper, unsigned lower, unsigned b) {
  int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int word = 0; word < 4; word++)
#pragma unroll
    for (int at = 0; at < 4; at++)
      add_products(sums[at], __shfl_sync(~0u, at < 2 ? upper : lower, lane / 4 * 4 + word),
                   __shfl_sync(~0u, b, (lane % 4 * 2 + at % 2) * 4 + word));
}
#endif

template <typename Sum>
DEVICE void multiply(Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiply_half_depth(sums, a[0], a[1], b0);
  multiply_half_depth(sums, a[2], a[3], b1);
}
#endif
