/* A strict stand-in for libnvscibuf.so.1. A new buffer holds junk, and a freed one cannot be touched. */
#include "double.h"
#include "nvsci_objects.h"

#include <sys/mman.h>

#define FAMILY NvSciBuf
enum { TYPES = 1, CPU_ACCESS, PERMISSION, CPU_CACHE, RAW_SIZE = 0x10000, RAW_ALIGNMENT,
       DATA_TYPE = 0x30000, AXES, LENGTHS, ALIGNMENTS, BASE_ALIGNMENT = 0x30006 };
enum { RAW = 1, TENSOR = 3, READ_WRITE = 3 };
/* Arrays have one element here. */
static const struct { uint32_t key, length; } keys[] = {
    {TYPES, 4}, {CPU_ACCESS, 1}, {PERMISSION, 4}, {CPU_CACHE, 1}, {RAW_SIZE, 8}, {RAW_ALIGNMENT, 8},
    {DATA_TYPE, 4}, {AXES, 4}, {LENGTHS, 8}, {ALIGNMENTS, 4}, {BASE_ALIGNMENT, 8}};

#include "nvsci.h"

/* The high half of a key is the type that it belongs to. */
static int is_valid(const Handle *list) {
  for (size_t at = 0; at < sizeof keys / sizeof *keys; at++)
    if (list->is_set[at] && keys[at].key >> 16 && keys[at].key >> 16 != value_of(list, TYPES)) return 0;
  return 1;
}

static int combine(Handle **lists, size_t count, Handle *merged) {
  merged->cpu_permission = value_of(merged, CPU_ACCESS);
  merged->dla_permission = value_of(merged, PERMISSION) == READ_WRITE;
  merged->size = value_of(merged, RAW_SIZE);
  if (value_of(merged, TYPES) == TENSOR && value_of(merged, DATA_TYPE) && value_of(merged, AXES) == 1)
    merged->size = value_of(merged, LENGTHS);
  return merged->size > 0;
}

static void create(Handle *buffer) {
  buffer->bytes = mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(buffer->bytes, JUNK, buffer->size);
}

static void destroy(Handle *buffer) { mprotect(buffer->bytes, buffer->size, PROT_NONE); }

int NvSciBufObjGetCpuPtr(Handle *buffer, void **pointer) {
  ENTER("NvSciBufObjGetCpuPtr");
  REQUIRE(checked(buffer, OBJECT)->cpu_permission, BAD_PARAMETER, "a CPU pointer without access");
  *pointer = buffer->bytes;
  return 0;
}
