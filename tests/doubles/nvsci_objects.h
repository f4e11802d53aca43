/* NvSci's objects, as the cuDLA double shares them with the two NvSci doubles. */
#pragma once

enum { BAD_PARAMETER = 0x100, TIMEOUT = 0x200, RECONCILIATION_FAILED = 0x10100 };
enum { SYNC_CPU_ACCESS = 1, SYNC_PERMISSION = 2, SYNC_TIMESTAMPS = 5, SYNC_DETERMINISTIC = 6 };
enum { WAITS = 1, SIGNALS = 2, MOST_KEYS = 16 };
typedef enum { FREED, MODULE, LIST, RECONCILED, OBJECT, WAIT_CONTEXT } Kind;

typedef struct Handle {
  Kind kind;
  struct Handle *module;
  int is_set[MOST_KEYS];      /* of a list, by each key's place in its library's table */
  uint64_t values[MOST_KEYS]; /* an object has those of the list that it came from */
  int cpu_permission, dla_permission, imports;
  char *bytes; /* of a buffer */
  uint64_t size;
  uint64_t promised, signalled, timestamp; /* of a semaphore */
  /* Lets the DLA do what it can until a moment. */
  void (*progress)(void *device, int64_t until);
  void *device;
} Handle;

typedef struct { uint64_t magic; Handle *semaphore; uint64_t value, unused[3]; } Fence;
_Static_assert(sizeof(Fence) == 48, "the size in nvscisync.h");
