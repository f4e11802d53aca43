/* What the doubles share: settings from the environment, fault injection and the ledger.
 *
 *   DOUBLE_LEDGER=FILE            append a line for each call, violation and leak; the rest need it
 *   DOUBLE_FAIL=CALL:STATUS[:N[:M]]  CALL returns STATUS from its Nth use on, up to its Mth
 *   DOUBLE_HANG=CALL              CALL never returns
 *   DOUBLE_PAUSE=CALL:MS          CALL takes that many milliseconds
 *   DOUBLE_SIGNAL=CALL:NUMBER     that signal arrives during CALL's first use
 *   DOUBLE_CRASH=CALL             CALL crashes the process
 *   DOUBLE_CHATTER=1              every call prints to stdout, as a vendor's library might
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define JUNK 0xA5

static inline long setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 0) : otherwise;
}

static void record(const char *kind, const char *what) {
  const char *path = getenv("DOUBLE_LEDGER");
  if (!path) return;
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0644);
  dprintf(file, "%s %s\n", kind, what);
  close(file);
}

/* A misuse. It is recorded as well as returned, so that swallowing the status hides nothing. */
static int violation(const char *what, int status) {
  record("violation", what);
  return status;
}

static void report_leaks(const char *what, int count) {
  while (count-- > 0) record("leak", what);
}

/* What follows the call's name in a setting, or NULL if the setting is about another call. */
static const char *aimed_at(const char *variable, const char *call) {
  const char *text = getenv(variable);
  size_t length = strlen(call);
  if (!text || strncmp(text, call, length) || (text[length] && text[length] != ':')) return NULL;
  return text + length;
}

static int injected(const char *call) {
  static int uses, signalled, is_watched = -1;
  const char *rest;
  /* Without a ledger it is serving a benchmark, and reading settings would add to the times. */
  if (is_watched < 0) is_watched = getenv("DOUBLE_LEDGER") != NULL;
  if (!is_watched) return 0;
  record("call", call);
  if (getenv("DOUBLE_CHATTER")) printf("chatter from %s\n", call);
  if (aimed_at("DOUBLE_CRASH", call)) raise(SIGSEGV);
  while (aimed_at("DOUBLE_HANG", call)) sleep(1);
  if ((rest = aimed_at("DOUBLE_PAUSE", call))) usleep(1000 * atoi(rest + 1));
  if ((rest = aimed_at("DOUBLE_SIGNAL", call)) && !signalled++) raise(atoi(rest + 1));
  if ((rest = aimed_at("DOUBLE_FAIL", call))) {
    static char counted_for[128];
    int status = 0, first = 1, last = INT32_MAX;
    sscanf(rest, ":%i:%i:%i", &status, &first, &last);
    /* A test may try one failure after another in one process. */
    if (strcmp(counted_for, getenv("DOUBLE_FAIL"))) uses = 0;
    snprintf(counted_for, sizeof counted_for, "%s", getenv("DOUBLE_FAIL"));
    if (++uses >= first && uses <= last) return status;
  }
  return 0;
}

static inline int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline void wait_until(int64_t moment) {
  /* Sleeping alone would overshoot by more than a benchmark's tolerance. */
  int64_t early = moment - 300000;
  struct timespec wake = {early / 1000000000, early % 1000000000};
  if (now_ns() < early) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
  while (now_ns() < moment) continue;
}

#define ENTER(call)                 \
  do {                              \
    int forced = injected(call);    \
    if (forced) return forced;      \
  } while (0)

#define REQUIRE(condition, status, what)              \
  do {                                                \
    if (!(condition)) return violation(what, status); \
  } while (0)
