/* A strict stand-in for libcudla.so.1.
 *
 * Hybrid mode uses only the public CUDA driver API, so it runs over a real driver as well as over the
 * libcuda double. A model is any file that ends in its descriptors and a Trailer.
 *
 *   DOUBLE_CORES=2            how many cores there are
 *   DOUBLE_TASK_US=N          a task occupies its core for exactly this long
 *   DOUBLE_CORE1_US=N         ... or on core 1, for this long
 *   DOUBLE_FAULT=STATUS       tasks end in this hardware status, and in CUDA error 911
 *   DOUBLE_FAULT_AT=N         ... from the Nth task on
 *   DOUBLE_FAULT_QUIETLY=1    ... but CUDA reports nothing, as a fence never does
 *   DOUBLE_NO_DIAGNOSTICS=1   there is no built-in module
 *
 * -DAS_DRIVER builds it as libnvcudla.so, which NVIDIA's own libcudla forwards to.
 * -DJETPACK_5 leaves out the functions that release may lack.
 */
#include "double.h"
#include "network.h"
#include "nvsci_objects.h"

#include <dlfcn.h>

#ifdef AS_DRIVER
#define API(name) cudlaDrv##name
#else
#define API(name) cudla##name
#endif

int cuCtxGetCurrent(void **context);
int cuMemGetAddressRange_v2(uint64_t *base, size_t *size, uint64_t pointer);
int cuMemHostAlloc(void **pointer, size_t size, unsigned flags);
int cuMemFreeHost(void *pointer);
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream);
int cuStreamIsCapturing(void *stream, int *status);
int cuPointerGetAttribute(void *value, int attribute, uint64_t pointer);
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument);

enum { INVALID_PARAM = 1, OUT_OF_RESOURCES = 2, INVALID_ADDRESS = 4, CUDA = 6, UMD = 7,
       INVALID_DEVICE = 8, INVALID_ATTRIBUTE = 9, REGISTERED = 11, INVALID_MODULE = 12,
       UNSUPPORTED = 13, ENGINE_TIMEOUT = 0x40000006 };
enum { MAX_DEVICES = 256, HANDLES_PER_CORE = 16, MAX_TENSORS = 16, MAX_REGIONS = 32 };
enum { STATISTICS_FLAG = 2, STATISTICS_BYTES = 256, IS_MANAGED = 8 };
enum { NO_OP = 1, SKIP_LOCK = 2, DIAGNOSTICS = 4 };

typedef struct { uint32_t inputs, outputs, statistics; char magic[12]; } Trailer;
typedef struct { uint64_t pointer; size_t size; uint32_t flags; char *staging; Handle *object; } Region;
typedef struct Job Job;
typedef struct {
  int live, core, is_standalone, has_loaded, has_diagnostics, module_live, pending, last_error;
  Job *queued; /* in standalone mode */
  uint32_t timeout_ms;
  Trailer counts;
  Descriptor tensors[MAX_TENSORS]; /* inputs, then outputs, then statistics */
  Region regions[MAX_REGIONS];
} Device;
typedef struct {
  void *module;
  const uint64_t *outputs;
  uint32_t output_count, input_count;
  const uint64_t *inputs;
  void *wait_events, *signal_events;
} Task;
struct Job {
  Device *device;
  Region *regions[MAX_TENSORS];
  int status;
  int64_t done_at;
  uint32_t flags, gate_count;
  Fence gates[29];
  Handle *done;
  Job *next;
};

static Device devices[MAX_DEVICES];
static int devices_made, tasks_submitted;
static int64_t busy_until[2];
static pthread_mutex_t schedule = PTHREAD_MUTEX_INITIALIZER;

static int has_context(void) {
  void *context = NULL;
  return !cuCtxGetCurrent(&context) && context;
}

static int is_device(Device *device) {
  return device >= devices && device < devices + MAX_DEVICES && device->live;
}

#define ON_DEVICE(call)                                               \
  ENTER(call);                                                        \
  REQUIRE(is_device(device), INVALID_DEVICE, call " on a bad handle"); \
  REQUIRE(device->is_standalone || has_context(), CUDA, call " with no current context")

/* Handles that cannot be dereferenced, or mistaken for each other. */
static void *module_handle(Device *device) { return (void *)(0xD0D0000 + (device - devices)); }
static uint64_t region_handle(Device *device, int at) {
  return 0xDEAD000000000000 + ((device - devices) << 16) + at;
}

static Device *device_of(void *module) {
  uintptr_t at = (uintptr_t)module - 0xD0D0000;
  return at < MAX_DEVICES && devices[at].module_live ? &devices[at] : NULL;
}

static Region *region_of(Device *device, uint64_t handle) {
  uint64_t at = handle - region_handle(device, 0);
  return at < MAX_REGIONS && device->regions[at].pointer ? &device->regions[at] : NULL;
}

static int is_allocated(uint64_t pointer, size_t size) {
  uint64_t base;
  size_t extent;
  return !cuMemGetAddressRange_v2(&base, &extent, pointer) && pointer + size <= base + extent;
}

int API(GetVersion)(uint64_t *version) {
  ENTER("cudlaGetVersion");
  *version = 1005000;
  return 0;
}

int API(DeviceGetCount)(uint64_t *count) {
  ENTER("cudlaDeviceGetCount");
  *count = setting("DOUBLE_CORES", 2);
  return 0;
}

int API(CreateDevice)(uint64_t core, Device **handle, uint32_t flags) {
  ENTER("cudlaCreateDevice");
  REQUIRE(core < (uint64_t)setting("DOUBLE_CORES", 2) && flags <= 1, INVALID_PARAM, "a bad core or mode");
  REQUIRE(flags || has_context(), CUDA, "cudlaCreateDevice with no current context");
  int on_core = 0;
  for (int at = 0; at < MAX_DEVICES; at++) on_core += devices[at].live && devices[at].core == (int)core;
  if (on_core == HANDLES_PER_CORE || devices_made == MAX_DEVICES) return OUT_OF_RESOURCES;
  *handle = &devices[__sync_fetch_and_add(&devices_made, 1)];
  **handle = (Device){.live = 1, .core = core, .is_standalone = flags, .timeout_ms = 30000};
  record("core", core ? "1" : "0");
  return 0;
}

int API(DeviceGetAttribute)(Device *device, int attribute, uint32_t *value) {
  ON_DEVICE("cudlaDeviceGetAttribute");
  REQUIRE(attribute == 0 || attribute == 1, INVALID_ATTRIBUTE, "an unknown device attribute");
  *value = attribute ? 0x20000 : 0xA5A5A500; /* unified addressing is one byte of a union */
  return 0;
}

int API(DestroyDevice)(Device *device) {
  ON_DEVICE("cudlaDestroyDevice");
  device->live = 0;
  REQUIRE(!device->pending, INVALID_DEVICE, "destroying a device that has tasks");
  return device->last_error;
}

int API(GetLastError)(Device *device) {
  ON_DEVICE("cudlaGetLastError");
  return device->last_error;
}

int API(ModuleLoadFromMemory)(Device *device, const char *data, size_t size, void **module,
                              uint32_t flags) {
  ON_DEVICE("cudlaModuleLoadFromMemory");
  REQUIRE(!device->has_loaded, UNSUPPORTED, "a second load on one handle");
  REQUIRE(flags == !data && flags == !size, INVALID_PARAM, "flags that do not go with the data");
  Trailer *counts = &device->counts;
  if (flags) {
    if (getenv("DOUBLE_NO_DIAGNOSTICS")) return UNSUPPORTED;
    counts->outputs = device->has_diagnostics = device->has_loaded = device->module_live = 1;
    device->tensors[0].size = 4;
    *module = module_handle(device);
    return 0;
  }
  if (size < sizeof *counts) return UMD;
  memcpy(counts, data + size - sizeof *counts, sizeof *counts);
  if (memcmp(counts->magic, "DOUBLE MODEL", 12)) return UMD;
  size_t tensors = counts->inputs + counts->outputs, bytes = tensors * sizeof(Descriptor);
  memcpy(device->tensors, data + size - sizeof *counts - bytes, bytes);
  for (uint32_t at = 0; at < counts->statistics; at++)
    device->tensors[tensors + at].size = STATISTICS_BYTES;
  device->has_loaded = device->module_live = 1;
  *module = module_handle(device);
  return 0;
}

int API(ModuleGetAttributes)(void *module, int attribute, void *value) {
  ENTER("cudlaModuleGetAttributes");
  Device *device = device_of(module);
  REQUIRE(device, INVALID_MODULE, "attributes of a bad module");
  Trailer counts = device->counts;
  uint32_t count[] = {counts.inputs, counts.outputs, counts.inputs, counts.outputs,
                      counts.statistics, counts.statistics};
  uint32_t first[] = {0, 0, 0, counts.inputs, 0, counts.inputs + counts.outputs};
#ifdef JETPACK_5
  if (attribute > 3) return INVALID_ATTRIBUTE;
#endif
  REQUIRE(attribute >= 0 && attribute <= 5, INVALID_ATTRIBUTE, "an unknown module attribute");
  if (attribute == 0 || attribute == 1 || attribute == 4) *(uint32_t *)value = count[attribute];
  else memcpy(*(void **)value, device->tensors + first[attribute], count[attribute] * sizeof(Descriptor));
  return 0;
}

int API(ModuleUnload)(void *module, uint32_t flags) {
  ENTER("cudlaModuleUnload");
  Device *device = device_of(module);
  REQUIRE(device && device->live && !flags, INVALID_MODULE, "unloading a bad module");
  device->module_live = 0;
  REQUIRE(!device->pending, INVALID_MODULE, "unloading a module that has tasks");
  return device->last_error;
}

static int add_region(Device *device, Region added, uint64_t *handle) {
  int vacant = -1;
  for (int at = 0; at < MAX_REGIONS; at++) {
    REQUIRE(device->regions[at].pointer != added.pointer, REGISTERED, "registering memory twice");
    if (!device->regions[at].pointer) vacant = at;
  }
  if (vacant < 0) return OUT_OF_RESOURCES;
  device->regions[vacant] = added;
  *handle = region_handle(device, vacant);
  return 0;
}

int API(MemRegister)(Device *device, uint64_t pointer, size_t size, uint64_t *handle, uint32_t flags) {
  ON_DEVICE("cudlaMemRegister");
  REQUIRE(!device->is_standalone, UNSUPPORTED, "CUDA memory in standalone mode");
  REQUIRE(!flags || flags == STATISTICS_FLAG, INVALID_PARAM, "bad registration flags");
  REQUIRE(pointer % 32 == 0 && is_allocated(pointer, size), INVALID_ADDRESS, "registering bad memory");
  unsigned is_managed = 0;
  cuPointerGetAttribute(&is_managed, IS_MANAGED, pointer);
  REQUIRE(!is_managed, UNSUPPORTED, "registering managed memory");
  int status = add_region(device, (Region){pointer, size, flags}, handle);
  return status ? status : cuMemHostAlloc((void **)&region_of(device, *handle)->staging, size, 0) ? CUDA : 0;
}

int API(MemUnregister)(Device *device, uint64_t handle) {
  ON_DEVICE("cudlaMemUnregister");
  Region *region = region_of(device, handle);
  REQUIRE(region, INVALID_ADDRESS, "unregistering what is not registered");
  REQUIRE(!device->pending, INVALID_ADDRESS, "unregistering memory that a task uses");
  REQUIRE(region->object ? region->object->kind == OBJECT : is_allocated(region->pointer, region->size),
          INVALID_ADDRESS, "memory freed while registered");
  if (region->object) __sync_fetch_and_sub(&region->object->imports, 1);
  else cuMemFreeHost(region->staging);
  region->pointer = 0;
  return device->last_error;
}

static void record_checksum(const char *kind, const void *data, size_t size) {
  uint32_t sum = 0;
  char text[9];
  for (size_t at = 0; at < size; at++) sum = 31 * sum + ((const uint8_t *)data)[at];
  sprintf(text, "%08x", sum);
  record(kind, text);
}

static void run_network(const Job *job) {
  Device *device = job->device;
  uint32_t inputs = device->counts.inputs, outputs = device->counts.outputs;
  /* With no ledger to write to, this would only take a benchmark's processor. */
  for (uint32_t at = 0; at < inputs && getenv("DOUBLE_LEDGER"); at++) {
    if (!padding_is_zero(&device->tensors[at], job->regions[at]->staging))
      violation("an input's padding is not zero", 0);
    record_checksum("input", job->regions[at]->staging, job->regions[at]->size);
  }
  for (uint32_t at = 0; at < outputs; at++)
    compute(&device->tensors[at % inputs], job->regions[at % inputs]->staging,
            &device->tensors[inputs + at], job->regions[inputs + at]->staging, at);
  for (uint32_t at = inputs + outputs; at < MAX_TENSORS && job->regions[at]; at++)
    strcpy(job->regions[at]->staging, "STATISTICS");
}

static void run_job(void *argument) {
  Job *job = argument;
  Device *device = job->device;
  if (job->flags & DIAGNOSTICS) memcpy(job->regions[0]->staging, "DIAG", 4);
  else if (!(job->flags & NO_OP)) run_network(job);
  wait_until(job->done_at);
  if (job->status) {
    device->last_error = job->status;
    void (*raise_fault)(void) = dlsym(RTLD_DEFAULT, "double_raise_fault");
    if (raise_fault && !device->is_standalone && !getenv("DOUBLE_FAULT_QUIETLY")) raise_fault();
  }
  __sync_fetch_and_sub(&device->pending, 1);
  free(job);
}

static void schedule_job(Job *job, int64_t submitted_at) {
  int64_t length = setting("DOUBLE_TASK_US", 0) * 1000, limit = job->device->timeout_ms * 1000000LL;
  if (job->device->core) length = setting("DOUBLE_CORE1_US", length / 1000) * 1000;
  if (job->flags & NO_OP) length = 0;
  int64_t *busy = &busy_until[job->device->core];
  pthread_mutex_lock(&schedule);
  if (++tasks_submitted >= setting("DOUBLE_FAULT_AT", 1)) job->status = setting("DOUBLE_FAULT", 0);
  if (length > limit) job->status = ENGINE_TIMEOUT, length = limit;
  job->done_at = *busy = (*busy > submitted_at ? *busy : submitted_at) + length;
  pthread_mutex_unlock(&schedule);
}

#include "standalone.h"

static int submit_hybrid(Device *device, uint32_t tensors, Job *job, void *stream, int64_t submitted_at) {
  int failed = 0, is_capturing = 0;
  REQUIRE((uintptr_t)stream > 2, INVALID_PARAM, "a default stream");
  cuStreamIsCapturing(stream, &is_capturing);
  REQUIRE(!is_capturing, UNSUPPORTED, "a stream that is being captured");
  schedule_job(job, submitted_at);
  Region **outputs = job->regions + device->counts.inputs;
  for (Region **in = job->regions; in < outputs; in++)
    failed |= cuMemcpyDtoHAsync_v2((*in)->staging, (*in)->pointer, (*in)->size, stream);
  if (failed) return CUDA;
  __sync_fetch_and_add(&device->pending, 1);
  failed = cuLaunchHostFunc(stream, run_job, memcpy(malloc(sizeof *job), job, sizeof *job));
  for (Region **out = outputs; out < job->regions + tensors && !(job->flags & NO_OP); out++)
    failed |= cuMemcpyHtoDAsync_v2((*out)->pointer, (*out)->staging, (*out)->size, stream);
  return failed ? CUDA : 0;
}

int API(SubmitTask)(Device *device, const Task *task, uint32_t count, void *stream, uint32_t flags) {
  int64_t submitted_at = now_ns();
  ON_DEVICE("cudlaSubmitTask");
  Trailer counts = device->counts;
  REQUIRE(count == 1 && flags <= (NO_OP | SKIP_LOCK | DIAGNOSTICS), INVALID_PARAM, "several tasks, or flags");
  REQUIRE(device_of(task->module) == device, INVALID_MODULE, "a task for another module");
  REQUIRE(!device->is_standalone || !stream, INVALID_PARAM, "a stream in standalone mode");
  REQUIRE(device->is_standalone || (!task->wait_events && !task->signal_events), UNSUPPORTED,
          "events in hybrid mode");
  REQUIRE(!(flags & DIAGNOSTICS) == !device->has_diagnostics, UNSUPPORTED, "a flag that the module belies");
  REQUIRE((!task->inputs) == device->has_diagnostics && task->outputs, UNSUPPORTED,
          "a task without a tensor array, or diagnostics with inputs");
  REQUIRE(task->input_count == counts.inputs, INVALID_PARAM, "the wrong number of inputs");
  REQUIRE(task->output_count == counts.outputs || task->output_count == counts.outputs + counts.statistics,
          INVALID_PARAM, "the wrong number of outputs");
  if (device->last_error) return device->last_error;
  Job job = {device, .flags = flags};
  uint32_t tensors = task->input_count + task->output_count;
  for (uint32_t at = 0; at < tensors; at++) {
    uint64_t handle = at < counts.inputs ? task->inputs[at] : task->outputs[at - counts.inputs];
    Region *region = job.regions[at] = region_of(device, handle);
    uint32_t wanted = at < counts.inputs + counts.outputs ? 0 : STATISTICS_FLAG;
    REQUIRE(region && region->size >= device->tensors[at].size, INVALID_ADDRESS,
            "a task's pointer is not registered, or its memory is too small");
    REQUIRE(region->flags == wanted || (at < counts.inputs && region->flags == READ_ONLY_FLAG),
            INVALID_PARAM, "memory registered with the wrong flag");
  }
  if (flags) record("flags", (char[]){'0' + flags, 0});
  return device->is_standalone ? submit_standalone(device, task, &job, submitted_at)
                               : submit_hybrid(device, tensors, &job, stream, submitted_at);
}

#ifndef JETPACK_5
int API(SetTaskTimeoutInMs)(Device *device, uint32_t milliseconds) {
  ON_DEVICE("cudlaSetTaskTimeoutInMs");
  REQUIRE(milliseconds >= 1 && milliseconds <= 1000000, INVALID_PARAM, "a timeout out of range");
  device->timeout_ms = milliseconds;
  return 0;
}

/* Two layers, which end after 1,000,000 and 1,500,000 cycles. */
static int statistics_as_csv(Device *device, const char *raw, uint32_t megahertz, uint32_t index,
                             int request, void *value) {
  ON_DEVICE("etiTranslateStats");
  REQUIRE(device->module_live && megahertz && index < device->counts.statistics, INVALID_PARAM,
          "statistics after unloading, with no clock, or of no buffer");
  REQUIRE(!strcmp(raw, "STATISTICS"), INVALID_PARAM, "statistics that no task wrote");
  char csv[256];
  int length = sprintf(csv, "layer_name,uses_conv,start_ms,end_ms\n'conv[1]+relu,1',1,0,%f\n'pool',0,%f,%f\n",
                       1000.0 / megahertz, 1000.0 / megahertz, 1500.0 / megahertz);
  if (request == 0) *(uint64_t *)value = length;
  else memcpy(*(char **)value, csv, length + 1);
  return 0;
}

int API(GetExternalExportTable)(const void **table, uint32_t flags) {
  static const void *functions[] = {statistics_as_csv};
  ENTER("cudlaGetExternalExportTable");
  *table = functions;
  return 0;
}
#endif

#ifdef AS_DRIVER
/* NVIDIA's library refuses a driver that lacks it. */
int cudlaDrvGetExportTable(void) { return UNSUPPORTED; }
#endif

__attribute__((destructor)) static void count_leaks(void) {
  for (Device *device = devices; device < devices + MAX_DEVICES; device++) {
    report_leaks("device", device->live);
    report_leaks("module", device->module_live);
    for (int at = 0; at < MAX_REGIONS; at++) report_leaks("registration", !!device->regions[at].pointer);
  }
}
