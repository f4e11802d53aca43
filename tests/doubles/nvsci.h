/* What the two NvSci doubles share: handles, modules and attribute lists.
 *
 * Each first defines FAMILY and its table `keys`, and later `is_valid`, `combine`, `create` and `destroy`.
 *
 *   DOUBLE_NVSCI_MAJOR=2   the version that they suit
 */
#include <stdbool.h>

#define JOINED(a, b) a##b
#define NAMED(a, b) JOINED(a, b)
#define API(name) NAMED(FAMILY, name)
#define QUOTED(a) #a
#define TEXT(a) QUOTED(a)
#define CALL(name) TEXT(FAMILY) #name

enum { MOST_HANDLES = 8192 };
typedef struct { uint32_t key; const void *value; size_t length; } Pair;

/* No handle is used twice, so that a stale one is always caught. */
static Handle handles[MOST_HANDLES];
static int handles_made;

static int is_valid(const Handle *list);
static int combine(Handle **lists, size_t count, Handle *reconciled);
static void create(Handle *object);
static void destroy(Handle *object);

static void die(const char *what) {
  violation(what, 0);
  abort();
}

static Handle *checked(Handle *handle, Kind kind) {
  int is_ours = handle >= handles && handle < handles + MOST_HANDLES;
  if (!is_ours || (handle->kind != kind && (kind != LIST || handle->kind != RECONCILED)))
    die("a handle that is freed, unknown or of another kind");
  return handle;
}

static Handle *new_handle(Kind kind, Handle *module) {
  int at = __sync_fetch_and_add(&handles_made, 1);
  if (at >= MOST_HANDLES) die("too many handles");
  handles[at] = (Handle){kind, module};
  return &handles[at];
}

static int place_of(uint32_t key) {
  for (size_t at = 0; at < sizeof keys / sizeof *keys; at++)
    if (keys[at].key == key) return at;
  return -1;
}

static uint64_t value_of(const Handle *list, uint32_t key) { return list->values[place_of(key)]; }

/* For the cuDLA double. */
Handle *double_handle(Handle *handle, Kind kind) { return checked(handle, kind); }
uint64_t double_value(const Handle *handle, uint32_t key) { return value_of(handle, key); }

int API(CheckVersionCompatibility)(uint32_t major, uint32_t minor, bool *is_compatible) {
  ENTER(CALL(CheckVersionCompatibility));
  *is_compatible = major == setting("DOUBLE_NVSCI_MAJOR", 2) && minor <= 8;
  return 0;
}

int API(ModuleOpen)(Handle **module) {
  ENTER(CALL(ModuleOpen));
  *module = new_handle(MODULE, NULL);
  return 0;
}

void API(ModuleClose)(Handle *module) {
  injected(CALL(ModuleClose));
  checked(module, MODULE)->kind = FREED;
  for (Handle *each = handles; each < handles + handles_made; each++)
    if (each->kind && each->module == module) violation("closing a module that is in use", 0);
}

int API(AttrListCreate)(Handle *module, Handle **list) {
  ENTER(CALL(AttrListCreate));
  *list = new_handle(LIST, checked(module, MODULE));
  return 0;
}

void API(AttrListFree)(Handle *list) {
  injected(CALL(AttrListFree));
  checked(list, LIST)->kind = FREED;
}

int API(AttrListSetAttrs)(Handle *list, const Pair *pairs, size_t count) {
  ENTER(CALL(AttrListSetAttrs));
  REQUIRE(checked(list, LIST)->kind == LIST && count, BAD_PARAMETER, "a reconciled list, or no keys");
  for (const Pair *pair = pairs; pair < pairs + count; pair++) {
    int at = place_of(pair->key);
    REQUIRE(at >= 0 && !list->is_set[at], BAD_PARAMETER, "an unknown, output-only or repeated key");
    REQUIRE(pair->length == keys[at].length, BAD_PARAMETER, "a value of the wrong length");
    list->is_set[at] = 1;
    memcpy(&list->values[at], pair->value, pair->length);
    REQUIRE(is_valid(list), BAD_PARAMETER, "a key that this list cannot have");
  }
  return 0;
}

int API(AttrListReconcile)(Handle **lists, size_t count, Handle **reconciled, Handle **conflicts) {
  ENTER(CALL(AttrListReconcile));
  REQUIRE(count && conflicts, BAD_PARAMETER, "no lists, or no place for conflicts");
  Handle merged = {RECONCILED, checked(lists[0], LIST)->module};
  for (Handle **list = lists; list < lists + count; list++) {
    REQUIRE(checked(*list, LIST)->module == merged.module, BAD_PARAMETER, "lists of several modules");
    for (int at = 0; at < MOST_KEYS; at++) merged.values[at] |= (*list)->values[at];
  }
  if (!combine(lists, count, &merged)) {
    *conflicts = new_handle(LIST, merged.module);
    return violation("lists that lack something", RECONCILIATION_FAILED);
  }
  *(*reconciled = new_handle(RECONCILED, NULL)) = merged;
  return 0;
}

int API(ObjAlloc)(Handle *list, Handle **object) {
  ENTER(CALL(ObjAlloc));
  REQUIRE(checked(list, LIST)->kind == RECONCILED, BAD_PARAMETER, "a list that is not reconciled");
  *(*object = new_handle(OBJECT, NULL)) = *list;
  (*object)->kind = OBJECT;
  create(*object);
  return 0;
}

void API(ObjFree)(Handle *object) {
  injected(CALL(ObjFree));
  checked(object, OBJECT)->kind = FREED;
  if (object->imports) violation("freeing an object that is still imported", 0);
  else destroy(object);
}

__attribute__((destructor)) static void count_leaks(void) {
  static const char *names[] = {"", "module", "list", "list", "object", "wait context"};
  for (Handle *each = handles; each < handles + handles_made; each++)
    report_leaks(names[each->kind], each->kind != FREED);
}
