/* The cuDLA double's standalone mode: imports, events, and tasks that run only when waited for.
 *
 *   DOUBLE_STALL=1      no task ever ends
 *   DOUBLE_NO_FENCE=1   a submit leaves its fence cleared
 */
enum { READ_ONLY_FLAG = 1, MOST_FENCES = 29 };

typedef struct { Handle *buffer; uint64_t size; } ExternalMemory;
typedef struct { Fence *fence; uint32_t type; } TypedFence;
typedef struct { const TypedFence *fences; uint32_t count; } WaitEvents;
typedef struct { const uint64_t *semaphores; TypedFence *fences; uint32_t count; } SignalEvents;

/* A function of an NvSci double. Like the real cuDLA, this one does not link to them. */
static void *from_nvsci(const char *soname, const char *name) {
  void *library = dlopen(soname, RTLD_NOW);
  return library ? dlsym(library, name) : NULL;
}

static Handle *nvsci_handle(const char *soname, Handle *handle, Kind kind) {
  Handle *(*checked)(Handle *, Kind) = from_nvsci(soname, "double_handle");
  return checked ? checked(handle, kind) : NULL;
}

static int is_open(const Job *job) {
  for (const Fence *gate = job->gates; gate < job->gates + job->gate_count; gate++)
    if (gate->semaphore && gate->semaphore->signalled < gate->value) return 0;
  return 1;
}

static void progress(void *argument, int64_t until) {
  Device *device = argument;
  for (Job *job; (job = device->queued) && job->done_at <= until && is_open(job);) {
    Handle *done = job->done;
    int64_t done_at = job->done_at;
    device->queued = job->next;
    run_job(job);
    if (done) done->signalled++, done->timestamp = done_at / 1000;
  }
}

static int import(Device *device, Region imported, uint64_t *handle) {
  REQUIRE(imported.object && device->is_standalone, UNSUPPORTED, "an import in hybrid mode");
  int status = add_region(device, imported, handle);
  if (!status) __sync_fetch_and_add(&imported.object->imports, 1);
  return status;
}

int API(ImportExternalMemory)(Device *device, const ExternalMemory *memory, uint64_t *handle, uint32_t flags) {
  ON_DEVICE("cudlaImportExternalMemory");
  Handle *buffer = nvsci_handle("libnvscibuf.so.1", memory->buffer, OBJECT);
  if (!buffer) return UNSUPPORTED;
  REQUIRE(flags <= STATISTICS_FLAG, INVALID_PARAM, "bad import flags");
  REQUIRE(memory->size && memory->size <= buffer->size, INVALID_PARAM, "an import larger than its buffer");
  REQUIRE(buffer->dla_permission || flags == READ_ONLY_FLAG, INVALID_PARAM, "no right to write");
  return import(device, (Region){(uint64_t)buffer, memory->size, flags, buffer->bytes, buffer}, handle);
}

int API(ImportExternalSemaphore)(Device *device, Handle **descriptor, uint64_t *handle, uint32_t flags) {
  ON_DEVICE("cudlaImportExternalSemaphore");
  Handle *semaphore = nvsci_handle("libnvscisync.so.1", *descriptor, OBJECT);
  if (!semaphore) return UNSUPPORTED;
  REQUIRE(!flags && semaphore->dla_permission, INVALID_PARAM, "flags, or a semaphore that is not the DLA's");
  return import(device, (Region){(uint64_t)semaphore, .object = semaphore}, handle);
}

int API(GetNvSciSyncAttributes)(Handle *attributes, uint32_t flags) {
  ENTER("cudlaGetNvSciSyncAttributes");
  Handle *list = nvsci_handle("libnvscisync.so.1", attributes, LIST);
  if (!list) return UNSUPPORTED;
  uint64_t (*value_of)(Handle *, uint32_t) = from_nvsci("libnvscisync.so.1", "double_value");
  REQUIRE(flags == WAITS || flags == SIGNALS, INVALID_PARAM, "an unknown role");
  REQUIRE(!value_of(list, SYNC_PERMISSION), INVALID_ATTRIBUTE, "a list whose permission is set");
  list->dla_permission = flags;
  return 0;
}

static int read_gates(Device *device, const WaitEvents *waits, Job *job) {
  REQUIRE(waits->count <= MOST_FENCES, INVALID_PARAM, "too many fences to wait for");
  for (; job->gate_count < waits->count; job->gate_count++) {
    Fence gate = job->gates[job->gate_count] = *waits->fences[job->gate_count].fence;
    REQUIRE(!gate.semaphore || (gate.semaphore->imports && gate.semaphore->dla_permission == WAITS),
            INVALID_ADDRESS, "waiting for a semaphore that is not imported for that");
    for (uint32_t at = 0; at < job->gate_count; at++)
      REQUIRE(memcmp(&job->gates[at], &gate, sizeof gate), INVALID_PARAM, "waiting for one fence twice");
  }
  return 0;
}

static int submit_standalone(Device *device, const Task *task, Job *job, int64_t submitted_at) {
  static void (*fill)(Fence *, Handle *, uint64_t);
  const SignalEvents *signals = task->signal_events;
  int status = task->wait_events ? read_gates(device, task->wait_events, job) : 0;
  if (status) return status;
  if (signals && signals->count) {
    REQUIRE(signals->count == 1 && signals->fences->type == 1, INVALID_PARAM, "not one fence, for the end");
    Region *region = region_of(device, signals->semaphores[0]);
    REQUIRE(region && !region->size && region->object->dla_permission == SIGNALS, INVALID_ADDRESS,
            "signalling a semaphore that is not imported for that");
    job->done = region->object;
    job->done->progress = progress, job->done->device = device, job->done->promised++;
    if (!fill) fill = from_nvsci("libnvscisync.so.1", "double_fill_fence");
    if (signals->fences->fence && !getenv("DOUBLE_NO_FENCE"))
      fill(signals->fences->fence, job->done, job->done->promised);
  }
  schedule_job(job, submitted_at);
  if (getenv("DOUBLE_STALL")) job->done_at = INT64_MAX;
  Job **last = &device->queued;
  while (*last) last = &(*last)->next;
  *last = memcpy(malloc(sizeof *job), job, sizeof *job);
  __sync_fetch_and_add(&device->pending, 1);
  return 0;
}
