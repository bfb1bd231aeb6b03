#include "support/system.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#ifdef __APPLE__
#include <crt_externs.h>
#else
#include <dlfcn.h>
#include <link.h>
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

/// The limit of one control group, of either version.
int64_t quota_in(const std::filesystem::path& group) {
  int64_t time = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? (time + period - 1) / period : 0;
}

}  // namespace

int cpu_quota(const std::string& root) {
  int64_t least = 0;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':') + 1, second = line.find(':', first);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos)
      continue;
    const std::string mount =
        root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Each ancestor limits it too, and a container may see only one of them, as the root.
    for (std::filesystem::path group = line.substr(second + 1);; group = group.parent_path()) {
      const int64_t quota = quota_in(mount + group.string());
      if (quota != 0 && (least == 0 || quota < least)) least = quota;
      if (!group.has_relative_path()) break;
    }
  }
  return static_cast<int>(least);
}

int cpu_share() {
  const size_t listed = usable_cpus().size();
  const int cpus = std::max<int>(1, listed != 0 ? listed : std::thread::hardware_concurrency());
  const int quota = cpu_quota();
  return quota != 0 ? std::min(cpus, quota) : cpus;
}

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

namespace {

/// Packages bring their own copies of OpenMP's run time, under names of their own.
std::vector<std::string> openmp_libraries() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    if (name.starts_with("libgomp") || name.starts_with("libiomp") || name.starts_with("libomp"))
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

/// OpenMP made its places of the process's CPUs, before it bound the first thread to the first.
void add_openmp_places(cpu_set_t& set) {
  for (const std::string& path : openmp_libraries()) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const auto places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
    const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
    const auto list =
        reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
    for (int place = 0; places && size && list && place < places(); ++place) {
      std::vector<int> cpus(size(place));
      list(place, cpus.data());
      for (const int cpu : cpus) CPU_SET(cpu, &set);
    }
    dlclose(library);
  }
}

}  // namespace

std::vector<int> usable_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return {};
  const auto binding = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  if (std::ranges::any_of(binding, std::getenv)) add_openmp_places(set);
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
