#include "support/system.h"

#include <cerrno>

#ifdef __APPLE__
#include <crt_externs.h>
#else
#include <sched.h>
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

std::vector<int> usable_cpus() { return {}; }
int current_cpu() { return -1; }
void confine(std::span<const pthread_t> /*threads*/, std::span<const int> /*cpus*/) {}
void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}

int open_in_memory() {
  errno = ENOTSUP;
  return -1;
}

std::vector<std::string> environment_variables() { return listed(*_NSGetEnviron()); }

#else

std::vector<int> usable_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

int current_cpu() { return sched_getcpu(); }

void confine(std::span<const pthread_t> threads, std::span<const int> cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  for (const pthread_t thread : threads) pthread_setaffinity_np(thread, sizeof set, &set);
}

void prefer_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }
int open_in_memory() { return memfd_create("tilewright", MFD_CLOEXEC); }
std::vector<std::string> environment_variables() { return listed(environ); }

#endif

}  // namespace tw
