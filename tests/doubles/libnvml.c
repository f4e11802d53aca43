/* A stand-in for libnvidia-ml. Its card takes 250 W by its counter, and 200 W by its readings.
 *
 *   DOUBLE_THROTTLE=BITS   the reasons that its clocks are held down
 */
#include "double.h"

enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6 };
static int started, card;

#define ASKED(call)                                                         \
  int status = injected(call);                                              \
  if (status) return status;                                                \
  if (!started) return violation(call " before nvmlInit", UNINITIALIZED);   \
  if (device != &card) return violation(call " of no device", INVALID_ARGUMENT)

int nvmlInit_v2(void) {
  int status = injected("nvmlInit");
  started += !status;
  return status;
}

int nvmlShutdown(void) { return started-- ? 0 : violation("shutdown before init", UNINITIALIZED); }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device) {
  *device = &card;
  return strcmp(address, "0000:3B:00.0") ? NOT_FOUND : 0;
}

int nvmlDeviceGetPowerUsage(void *device, uint32_t *milliwatts) {
  ASKED("nvmlDeviceGetPowerUsage");
  *milliwatts = 200000;
  return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(void *device, uint64_t *millijoules) {
  ASKED("nvmlDeviceGetTotalEnergyConsumption");
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *millijoules = (1ULL << 40) + 250 * (now.tv_sec * 1000ULL + now.tv_nsec / 1000000);
  return 0;
}

/* Under its older name. */
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, uint64_t *reasons) {
  ASKED("nvmlDeviceGetCurrentClocksThrottleReasons");
  *reasons = setting("DOUBLE_THROTTLE", 1);
  return 0;
}

__attribute__((destructor)) static void count_leaks(void) { report_leaks("nvml", started); }
