// The instructions for narrow products, which not every C compiler can ask about. Each needs
// AVX-512 too.
#pragma once

#include <stdbool.h>

enum { TW_INT8_DOTS = 1, TW_BFLOAT16_DOTS = 2, TW_AMX = 4 };

#if defined(__x86_64__) && defined(__linux__)

// Linux traps AMX until the process has asked for it, since it makes signal frames larger. It
// refuses if a thread's stack for signals is too small for those.
static inline bool tw_ask_for_amx(void) {
  enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  long status = ARCH_PRCTL;
  __asm__ volatile("syscall"
                   : "+a"(status)
                   : "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA)
                   : "rcx", "r11", "memory");
  return status == 0;
}

#else

static inline bool tw_ask_for_amx(void) { return false; }

#endif

#ifdef __x86_64__

#include <cpuid.h>

static inline int tw_find_extensions(void) {
  enum { VNNI = 1 << 11, BFLOAT16 = 1 << 5, TILES = 1 << 22 | 1 << 24 | 1 << 25 };
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  int found = (ecx & VNNI) != 0 ? TW_INT8_DOTS : 0;
  if ((edx & TILES) == TILES && tw_ask_for_amx()) found |= TW_AMX;
  if (eax >= 1) __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return (eax & BFLOAT16) != 0 ? found | TW_BFLOAT16_DOTS : found;
}

#else

static inline int tw_find_extensions(void) { return 0; }

#endif

// Whether all of the process's threads may use all of these.
static inline bool tw_has_extensions(int wanted) {
  static int known = -1;
  if (wanted == 0) return true;
  int found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (found < 0) __atomic_store_n(&known, found = tw_find_extensions(), __ATOMIC_RELEASE);
  return (found & wanted) == wanted;
}
