#include "support/system.h"

#include <cerrno>

#ifdef __APPLE__
#include <crt_externs.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace tw {

std::vector<std::string> environment_variables() {
  std::vector<std::string> all;
  for (const char* const* entry = environment_entries(); *entry; ++entry) all.emplace_back(*entry);
  return all;
}

#ifdef __APPLE__

int open_in_memory() {
  errno = ENOTSUP;
  return -1;
}

const char* const* environment_entries() { return *_NSGetEnviron(); }

#else

int open_in_memory() { return memfd_create("tilewright", MFD_CLOEXEC); }
const char* const* environment_entries() { return environ; }

#endif

}  // namespace tw
