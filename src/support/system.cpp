#include "support/system.h"

#include <cerrno>

#ifdef __APPLE__
#include <crt_externs.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace tw {
namespace {

std::vector<std::string> listed(char** entries) {
  std::vector<std::string> all;
  for (; *entries; ++entries) all.emplace_back(*entries);
  return all;
}

}  // namespace

#ifdef __APPLE__

int open_in_memory() {
  errno = ENOTSUP;
  return -1;
}

std::vector<std::string> environment_variables() { return listed(*_NSGetEnviron()); }

#else

int open_in_memory() { return memfd_create("tilewright", MFD_CLOEXEC); }
std::vector<std::string> environment_variables() { return listed(environ); }

#endif

}  // namespace tw
