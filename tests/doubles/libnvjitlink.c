/* An nvJitLink 12.MINOR that crashes as soon as it is used. */
#include <signal.h>

int nvJitLinkVersion(unsigned *major, unsigned *minor) {
  *major = 12;
  *minor = MINOR;
  return 0;
}

int nvJitLinkCreate(void) {
  signal(SIGSEGV, SIG_DFL);
  return raise(SIGSEGV);
}
