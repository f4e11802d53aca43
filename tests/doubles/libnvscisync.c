/* A strict stand-in for libnvscisync.so.1. The DLA's work is done only while someone waits for it.
 *
 * -DJETPACK_5 leaves out timestamps, and the functions for deterministic fences.
 */
#include "double.h"
#include "nvsci_objects.h"

#define FAMILY NvSciSync
static const struct { uint32_t key, length; } keys[] = {
    {SYNC_CPU_ACCESS, 1}, {SYNC_PERMISSION, 8}, {SYNC_TIMESTAMPS, 1}, {SYNC_DETERMINISTIC, 1}};

#include "nvsci.h"

enum { FILLED = 0xFE7CE, NOT_SUPPORTED = 0x11, CLEARED_FENCE = 0x2000002 };
static int filled_fences;

static int is_valid(const Handle *list) {
  return !list->dla_permission || !list->is_set[place_of(SYNC_PERMISSION)];
}

static int combine(Handle **lists, size_t count, Handle *merged) {
  for (Handle **list = lists; list < lists + count; list++) {
    merged->dla_permission |= (*list)->dla_permission;
    if (value_of(*list, SYNC_CPU_ACCESS)) merged->cpu_permission |= value_of(*list, SYNC_PERMISSION);
  }
  return (merged->cpu_permission | merged->dla_permission) == (WAITS | SIGNALS);
}

static void create(Handle *semaphore) {}
static void destroy(Handle *semaphore) {}

static int is_cleared(const Fence *fence) {
  static const Fence cleared;
  if (fence->magic != FILLED && memcmp(fence, &cleared, sizeof cleared)) die("a fence with junk in it");
  return !fence->magic;
}

/* For the cuDLA double too. */
void double_fill_fence(Fence *fence, Handle *semaphore, uint64_t value) {
  if (is_cleared(fence)) __sync_fetch_and_add(&filled_fences, 1);
  *fence = (Fence){FILLED, semaphore, value};
}

void NvSciSyncFenceClear(Fence *fence) {
  injected("NvSciSyncFenceClear");
  if (!is_cleared(fence)) __sync_fetch_and_sub(&filled_fences, 1);
  *fence = (Fence){0};
}

int NvSciSyncCpuWaitContextAlloc(Handle *module, Handle **context) {
  ENTER("NvSciSyncCpuWaitContextAlloc");
  *context = new_handle(WAIT_CONTEXT, checked(module, MODULE));
  return 0;
}

void NvSciSyncCpuWaitContextFree(Handle *context) {
  injected("NvSciSyncCpuWaitContextFree");
  checked(context, WAIT_CONTEXT)->kind = FREED;
}

int NvSciSyncObjGenerateFence(Handle *semaphore, Fence *fence) {
  ENTER("NvSciSyncObjGenerateFence");
  REQUIRE(checked(semaphore, OBJECT)->cpu_permission & SIGNALS, BAD_PARAMETER, "no right to signal");
  double_fill_fence(fence, semaphore, ++semaphore->promised);
  return 0;
}

int NvSciSyncObjSignal(Handle *semaphore) {
  ENTER("NvSciSyncObjSignal");
  REQUIRE(checked(semaphore, OBJECT)->cpu_permission & SIGNALS, BAD_PARAMETER, "no right to signal");
  semaphore->signalled++;
  return 0;
}

int NvSciSyncFenceWait(const Fence *fence, Handle *context, int64_t microseconds) {
  int64_t until = now_ns() + 1000 * microseconds;
  ENTER("NvSciSyncFenceWait");
  checked(context, WAIT_CONTEXT);
  REQUIRE(microseconds >= 0, BAD_PARAMETER, "waiting for ever");
  if (is_cleared(fence)) return 0;
  Handle *semaphore = checked(fence->semaphore, OBJECT);
  REQUIRE(semaphore->module == context->module, BAD_PARAMETER, "a context of another module");
  REQUIRE(semaphore->cpu_permission & WAITS, BAD_PARAMETER, "no right to wait");
  REQUIRE(!__sync_fetch_and_add(&context->imports, 1), BAD_PARAMETER, "two waits on one context");
  if (semaphore->signalled < fence->value && semaphore->progress)
    semaphore->progress(semaphore->device, until);
  if (semaphore->signalled < fence->value) wait_until(until);
  context->imports = 0;
  return semaphore->signalled < fence->value ? TIMEOUT : 0;
}

int NvSciSyncFenceGetTimestamp(const Fence *fence, uint64_t *microseconds) {
  ENTER("NvSciSyncFenceGetTimestamp");
  if (is_cleared(fence)) return CLEARED_FENCE;
  Handle *semaphore = checked(fence->semaphore, OBJECT);
  REQUIRE(value_of(semaphore, SYNC_TIMESTAMPS) && semaphore->signalled >= fence->value, BAD_PARAMETER,
          "a timestamp that was not asked for, or not waited for");
#ifdef JETPACK_5
  return NOT_SUPPORTED;
#endif
  *microseconds = semaphore->timestamp;
  return 0;
}

#ifndef JETPACK_5
int NvSciSyncFenceUpdateFence(Handle *semaphore, uint64_t id, uint64_t value, Fence *fence) {
  ENTER("NvSciSyncFenceUpdateFence");
  double_fill_fence(fence, checked(semaphore, OBJECT), value);
  return 0;
}

int NvSciSyncFenceExtractFence(const Fence *fence, uint64_t *id, uint64_t *value) {
  ENTER("NvSciSyncFenceExtractFence");
  *id = 0, *value = fence->value;
  return is_cleared(fence) ? CLEARED_FENCE : 0;
}
#endif

__attribute__((destructor)) static void count_fences(void) { report_leaks("fence", filled_fences); }
