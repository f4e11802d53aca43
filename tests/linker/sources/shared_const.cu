// Compile with -DUNIT=1 and -DUNIT=2: constants, shared memory and stack in more than one unit.
#define CAT2(a, b) a##b
#define CAT(a, b) CAT2(a, b)
__constant__ float CAT(coef, UNIT)[4] = {0, 0, 0, 100 * UNIT};
__device__ int CAT(hits, UNIT)[3] = {0, 0, 1000 * UNIT};
__device__ float helper1(int i);
__device__ float helper2(int i);

// For a block of 32 threads: 1100 * UNIT, plus the next thread's number.
__device__ __noinline__ float CAT(helper, UNIT)(int i) {
  __shared__ float tile[32 * UNIT];
  volatile float local[16];
  local[i & 15] = CAT(coef, UNIT)[3] + i;
  tile[i] = local[i & 15];
  __syncthreads();
  return tile[(i + 1) & 31] + CAT(hits, UNIT)[2];
}

extern "C" __global__ void CAT(entry, UNIT)(float *p) {
  p[threadIdx.x] = helper1(threadIdx.x) + helper2(threadIdx.x);
}
